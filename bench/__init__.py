"""Benchmarks and load tests. Run each from the repository root; all take --help.

python -m bench.install     put the peers in environments of their own
python -m bench.compare     fastproxy beside its peers, on a mock upstream
python -m bench.publishes   swap the configuration under full load
python -m bench.decision    the time and memory of one routing decision
python -m bench.affinity    prefix cache hits on two real engines, by router
python -m bench.semantic    semantic hits and false hits, prompt classes, look-up time
python -m bench.loadtest    an open-loop load test for your own gateway
python -m bench.mock        the mock upstream alone
"""
