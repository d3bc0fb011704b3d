import sys

from tenuto.cli.main import main

sys.exit(main())
