from nextcall.cli import main

main()
