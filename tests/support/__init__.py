"""The surface that tests use. A new test takes the first of these that can show its promise.

1. The front door, once for each promise.

   `bot` (bot.py)             answers a message with real pi against a scripted model. `confined`
                              does so under each sandbox, and in tests/image it starts a container.
   `call` (people.py)         runs a command, as a person would.
   `club` (project.py)        is a copy of the example project.
   `author` (trials.py)       runs ask, replay, blame and test in that project.
   `StandInHost` (host_api.py) serves the host's API.
   `LanBot` (lan.py)          plays requests in a container on a network of its own.

   To save Python's start, these use a fork of the program (forked.py), or call its `main` if the
   command starts no process. The mark `program` starts the real one, with its real trial workers.

2. The same code without pi, for further cases.

   `bot.snapshot`, `bot.layers` and `bot.prompts` give what a run would assemble.
   `rehearse` (trials.py) runs a trial command with a function of the prompt in place of each run.
   `simulate` (simulation.py) runs the real loop on a clock that skips every wait. It replaces
   `Session` and `Clock`, and is only for the policy of retries and deadlines.

3. Code that is called directly, because it has many cases and no process in it.

   Readers: the payload, settings, frontmatter, pi's events, traces, test cases, a project's files.
   Rules: the reply checks, the classes of failure, the network policy and its routes, redaction,
   the assertions, and blame's search.
   Guards on a folder or a socket: the outbox, the rule files, the memory's history, the relay.

A test checks what a user could see, and no private name, call count or order of calls. It patches
something only to bring about what no input can, such as a full disk, an old kernel or a late hour,
or to share a slow result.
"""
