import sys

from agent_entry.mrctl.cli import main

sys.exit(main())
