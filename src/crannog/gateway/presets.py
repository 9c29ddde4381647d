"""What `balanced` allows besides the package sources, which are learnt from the host."""

from crannog.gateway.rules import parse_rule

_CODE_HOSTS = (
    "github.com:443",
    "github.com:22",
    "ssh.github.com:443",
    "api.github.com:443",
    "codeload.github.com:443",
    "raw.githubusercontent.com:443",
    "gist.githubusercontent.com:443",
    "media.githubusercontent.com:443",
    "objects.githubusercontent.com:443",
    "github-cloud.githubusercontent.com:443",
    "release-assets.githubusercontent.com:443",
    "gitlab.com:443",
    "gitlab.com:22",
    "bitbucket.org:443",
    "bitbucket.org:22",
    "api.bitbucket.org:443",
    "codeberg.org:443",
    "codeberg.org:22",
)
_MODEL_APIS = (
    "api.anthropic.com:443",
    "api.openai.com:443",
    "chatgpt.com:443",  # Where Codex reaches its models on a ChatGPT plan.
    "generativelanguage.googleapis.com:443",
    "api.mistral.ai:443",
    "api.groq.com:443",
    "api.deepseek.com:443",
    "api.x.ai:443",
    "openrouter.ai:443",
)

BALANCED_RULES = tuple(map(parse_rule, _CODE_HOSTS + _MODEL_APIS))
