import sys

from jaxac.cli import main

sys.exit(main())
