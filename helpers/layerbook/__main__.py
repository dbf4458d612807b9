from layerbook.cli.commands import main

raise SystemExit(main())
