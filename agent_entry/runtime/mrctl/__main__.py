import sys

from agent_entry.runtime.mrctl.cli import main

sys.exit(main())
