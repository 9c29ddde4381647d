description: Codex, by OpenAI
node: 20
npm: ["@openai/codex@0.177.4", "@agentclientprotocol/codex-acp@2.14.1"]
# The terminal and the adapter both start Codex through this script, which leaves config.toml to the user.
install: |
  vendor=$(echo "$AGENT_HOME"/lib/node_modules/@openai/codex/node_modules/@openai/codex-linux-*/vendor/*)
  rm -r bin/codex "$vendor/codex-resources/voice"
  cat >bin/codex <<END
  #!/bin/sh
  exec "$vendor/bin/codex" -c check_for_update_on_startup=false -c analytics.enabled=false -c feedback.enabled=false \\
    -c sandbox_mode=danger-full-access -c approval_policy=never \\
    --disable plugins --disable apps --disable daemon_auto_start --disable api_key_model_discovery \\
    \${CRANNOG_MODEL:+-c "model=\$CRANNOG_MODEL"} "\$@"
  END
  chmod +x bin/codex
  # Node 20 lacks zstd, which the adapter needs only for compressed transcripts. Codex writes none unless told to.
  sed -i 's/^import { createZstdDecompress as \(.*\) } from "node:zlib";/const \1 = () => zlib.createZstdDecompress();/' \
    lib/node_modules/@agentclientprotocol/codex-acp/dist/index.js
terminal: [codex]
acp: [codex-acp]
acp_mode: agent-full-access
prepare: |
  export CODEX_PATH="$AGENT_HOME/bin/codex"
  # Codex takes an API key only from auth.json. In memory, that is never stale and in no snapshot.
  if [ -n "${OPENAI_API_KEY:-}" ]; then
    (umask 077; printf '{"auth_mode": "apikey", "OPENAI_API_KEY": "%s"}' "$OPENAI_API_KEY" >/dev/shm/codex-auth.json)
    mkdir -p ~/.codex
    [ -e ~/.codex/auth.json ] || ln -sf /dev/shm/codex-auth.json ~/.codex/auth.json
  fi
  if [ "$CRANNOG_AGENT_MODE" = terminal ]; then
    servers=$("$AGENT_HOME/runtime/node" -e '
      const toml = value => value.constructor != Object ? JSON.stringify(value)
        : `{${Object.entries(value).map(([key, each]) => `${toml(key)}=${toml(each)}`)}}`
      const servers = Object.entries(JSON.parse(process.env.CRANNOG_MCP)).map(
        ([name, {type, headers, ...rest}]) => [name, headers ? {...rest, http_headers: headers} : rest])
      console.log(toml(Object.fromEntries(servers)))')
    shift
    set -- codex -c "mcp_servers=$servers" -c "projects={\"$PWD\"={trust_level=\"trusted\"}}" "$@"
  fi
env:
  # The adapter sets features of its own, which would replace those on the command line.
  CODEX_CONFIG: '{"features": {"plugins": false, "apps": false, "api_key_model_discovery": false}}'
keys: [codex, openai]
secrets: [github]
skills_directory: ~/.agents/skills
instructions_file: ~/.codex/AGENTS.md
