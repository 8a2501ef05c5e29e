import sys

from agent_entry.cli.main import main

sys.exit(main())
