"""Run the bot on a scratch copy of a space, to test its replies and find what causes them."""
