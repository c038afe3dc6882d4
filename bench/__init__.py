"""Benchmarks and load tests. Run each from the repository root; all take --help.

python -m bench.install         put the peers in environments of their own
python -m bench.compare         fastproxy beside its peers or another commit, on a mock upstream
python -m bench.intervals       the delay that streams.interval_ms adds
python -m bench.chart           draw the README's chart from that
python -m bench.scale           memory when idle and per stream, and the stall in a large publish
python -m bench.overload        one worker, offered twice its capacity
python -m bench.faults          ten minutes of kills and broken peers, and an audit
python -m bench.survival        huge bodies, stalled readers and a flood, beside a calm caller
python -m bench.large_requests  how long the worst request keeps a worker from the others
python -m bench.dialects        the CPU of a streamed event, passed through and translated
python -m bench.publishes       swap the configuration under full load
python -m bench.cluster         the time a change takes, and what --cluster costs a node and Redis
python -m bench.decision        the time and memory of one routing decision
python -m bench.placement       the time of placing a request among engines
python -m bench.selection       what `auto` and the privacy scan add to it
python -m bench.hooks           what a hook adds to a request
python -m bench.affinity        prefix cache hits on two real engines, by router
python -m bench.fleet           first-token times on a simulated fleet, through real gateways
python -m bench.fleet.chart     draw a chart from its run on a trace
python -m bench.fleet.simulator the same with policies in place of gateways, in seconds
python -m bench.fleet.scenarios a fleet that changes size, slows down or stalls
python -m bench.semantic        semantic hits and false hits, prompt classes, look-up time
python -m bench.classifiers     the accuracy of the keyword, embedding and LLM classifiers
python -m bench.ledger          the Stats API on ten million rows, and the intake of rows
python -m bench.end_users       a million end users: CPU, memory, their bill and a start
python -m bench.publish_replay  `publish --replay` on a million rows
python -m bench.loadtest        an open-loop load test for your own gateway
python -m bench.mock            the mock upstream alone

With BENCH_COMPILED=1, those that start a gateway use the compiled one from bench.install.
"""
