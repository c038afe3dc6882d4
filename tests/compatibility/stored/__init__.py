"""What a release stored, and the surroundings in which it is written and read.

Nothing stored depends on the day or the machine:

- Gateways run on a shifted clock, and read a few days after they wrote, so nothing is past its
  retention. The days lie far ahead, since Redis drops totals that are old by its own clock.
- Secrets come from variables. So does the mock's address, as the providers' proxy.
"""
