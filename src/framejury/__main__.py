from framejury.cli import main

main()
