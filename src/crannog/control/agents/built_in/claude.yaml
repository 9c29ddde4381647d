description: Claude Code, by Anthropic
node: 20  # The adapter asks for 22, and works on 20.
npm: ["@agentclientprotocol/claude-agent-acp@0.117.1"]
# The adapter brings Claude Code's own binary, so that serves the terminal too.
install: |
  set -- "$AGENT_HOME"/lib/node_modules/@agentclientprotocol/*/node_modules/@anthropic-ai/claude-agent-sdk-linux-*/claude
  for program; do "$program" --version && ln -sf "$program" bin/claude && break; done
  test -x bin/claude
terminal: [claude, --dangerously-skip-permissions]
acp: [claude-agent-acp]
acp_mode: bypassPermissions
prepare: |
  [ -z "$CRANNOG_MODEL" ] || export ANTHROPIC_MODEL="$CRANNOG_MODEL"
  if [ "$CRANNOG_AGENT_MODE" = terminal ]; then
    # The answers to its first questions: onboarding, trust in the folder, and use of the key.
    "$AGENT_HOME/runtime/node" -e '
      const fs = require("fs"), path = process.env.HOME + "/.claude.json", key = process.env.ANTHROPIC_API_KEY
      const state = fs.existsSync(path) ? JSON.parse(fs.readFileSync(path)) : {}, before = JSON.stringify(state)
      state.hasCompletedOnboarding = true
      ;((state.projects ??= {})[process.cwd()] ??= {}).hasTrustDialogAccepted = true
      const approved = (state.customApiKeyResponses ??= {}).approved ??= []
      if (key && !approved.includes(key.slice(-20))) approved.push(key.slice(-20))
      if (JSON.stringify(state) != before) fs.writeFileSync(path, JSON.stringify(state), {mode: 0o600})'
    shift
    set -- claude --mcp-config="{\"mcpServers\": $CRANNOG_MCP}" \
      --settings '{"skipDangerousModePermissionPrompt": true, "sandbox": {"enabled": false}}' "$@"
  fi
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  DISABLE_UPDATES: "1"
  DISABLE_INSTALLATION_CHECKS: "1"
  IS_SANDBOX: "1"  # Or it refuses to skip permissions where the only user is root.
keys: [claude, anthropic]
secrets: [github]
skills_directory: ~/.claude/skills
instructions_file: ~/.claude/CLAUDE.md
