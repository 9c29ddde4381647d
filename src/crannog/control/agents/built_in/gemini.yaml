description: Gemini CLI, by Google
node: 20
npm: ["@google/gemini-cli@0.72.0"]
terminal: [gemini, --approval-mode=yolo]
acp: [gemini, --approval-mode=yolo, --acp]
prepare: |
  [ -z "$CRANNOG_MODEL" ] || export GEMINI_MODEL="$CRANNOG_MODEL"
  [ -z "${GEMINI_API_KEY:-}" ] || unset GOOGLE_API_KEY
  # As an extension, the MCP servers stay out of the settings, which are the user's.
  mkdir -p ~/.gemini/extensions/crannog
  # In memory, since a server's variables may hold a readable secret, which no snapshot should.
  printf '{"name": "crannog", "version": "1.0.0", "mcpServers": %s}' "${CRANNOG_MCP:-"{}"}" >/dev/shm/gemini-extension.json
  ln -sf /dev/shm/gemini-extension.json ~/.gemini/extensions/crannog/
  # Only what is unset is filled in. The file may have comments, so the original is kept.
  "$AGENT_HOME/runtime/node" -e '
    const fs = require("fs"), path = process.env.HOME + "/.gemini/settings.json"
    const text = fs.existsSync(path) ? fs.readFileSync(path, "utf8") : ""
    const settings = JSON.parse(text.replace(/("(?:\\.|[^"\\])*")|\/\/.*|\/\*[^]*?\*\//g, "$1").trim() || "{}")
    const before = JSON.stringify(settings)
    const fill = (to, from) => Object.entries(from).forEach(
      ([key, value]) => typeof value == "object" ? fill(to[key] ??= {}, value) : to[key] ??= value)
    fill(settings, {
      general: {enableAutoUpdate: false, enableAutoUpdateNotification: false, sessionRetention: {enabled: false}},
      privacy: {usageStatisticsEnabled: false},
      security: {auth: {selectedType: "gemini-api-key"}},
    })
    if (JSON.stringify(settings) != before) {
      if (text) fs.writeFileSync(path + ".orig", text)
      fs.writeFileSync(path, JSON.stringify(settings, null, 2))
    }'
env:
  GEMINI_CLI_NO_RELAUNCH: "true"  # Or it starts twice, to size its heap by the host's memory.
  GEMINI_CLI_TRUST_WORKSPACE: "true"
  GEMINI_SANDBOX: "false"
keys: [google]
secrets: [github]
skills_directory: ~/.gemini/skills
instructions_file: ~/.gemini/GEMINI.md
