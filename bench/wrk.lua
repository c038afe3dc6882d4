-- Posts one file again and again, and ends with a line of JSON for wrk.py to read.
-- Arguments: the file, the key, how many end users to name in turn, and for a slow upstream its
-- delay in milliseconds, the connections, and how many requests to send in all.

function init(args)
  local file = assert(io.open(args[1], "rb"))
  wrk.method = "POST"
  wrk.body = file:read("*a")
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Authorization"] = "Bearer " .. args[2]
  file:close()

  local end_users, named, turn = tonumber(args[3]), {}, 0
  for number = 1, end_users do
    named[number] = wrk.format(nil, nil, nil, wrk.body:sub(1, -2) .. ',"user":"user-' .. number .. '"}')
  end
  -- Without this function, wrk sends its one request with no call into Lua.
  if end_users > 0 then
    function request()
      turn = turn % end_users + 1
      return named[turn]
    end
  end

  -- The connections start evenly over one delay, and stop in time for their last answers.
  local delay_ms, connections, most = tonumber(args[4]), tonumber(args[5]), tonumber(args[6])
  local sent = 0
  if delay_ms > 0 then
    function delay()
      sent = sent + 1
      if sent > most then return 3600000 end
      return sent <= connections and math.floor(sent * delay_ms / connections) or 0
    end
  end
end

function done(summary, latency)
  local histogram = {}
  -- Each lookup scans wrk's whole table, so the histogram is read only on request.
  if os.getenv("WRK_HISTOGRAM") then
    for index = 1, #latency do
      histogram[index] = string.format("[%d,%d]", latency(index))
    end
  end
  local errors = summary.errors
  print(string.format(
    '{"requests":%d,"microseconds":%d,"histogram":[%s],' ..
    '"errors":{"connect":%d,"read":%d,"write":%d,"status":%d,"timeout":%d}}',
    summary.requests, summary.duration, table.concat(histogram, ","),
    errors.connect, errors.read, errors.write, errors.status, errors.timeout))
end
