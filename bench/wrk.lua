-- Posts one file again and again, and ends with a line of JSON for wrk.py to read.
-- Arguments: the file, and the key.

function init(args)
  local file = assert(io.open(args[1], "rb"))
  wrk.method = "POST"
  wrk.body = file:read("*a")
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Authorization"] = "Bearer " .. args[2]
  file:close()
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
