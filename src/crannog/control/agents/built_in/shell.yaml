description: Each message is a command. It needs no model
terminal: [sh, -c, 'exec "${SHELL:-sh}" "$@"', shell]
instructions_file: ~/AGENTS.md
