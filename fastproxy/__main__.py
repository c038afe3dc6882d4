from fastproxy.cli.main import main

main()
