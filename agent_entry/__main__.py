import sys

from agent_entry.cli import main

sys.exit(main())
