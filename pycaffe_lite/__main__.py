from pycaffe_lite.cli import main

raise SystemExit(main())
