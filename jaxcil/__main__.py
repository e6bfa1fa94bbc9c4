from jaxcil.cli import main

main()
