"""Works the dashboard as a person does: by what things are called, with real clicks and keys."""

import base64
import json
import time

from tests.support import PATIENCE

_KEYS = {"Enter": 13, "Tab": 9, "Escape": 27, "End": 35}
CTRL, SHIFT = 2, 8

# An open dialog hides the rest. `row` is some of the text of a table's row.
_CONTROLS = """(row => {
    const scope = document.querySelector('dialog[open]') ?? document;
    const rows = [...scope.querySelectorAll('tbody tr')];
    const within = row ? rows.find(each => each.innerText.includes(row)) : scope;
    const nameOf = each => each.ariaLabel ?? (each.labels?.[0]?.firstChild.textContent ||
        each.labels?.[0]?.textContent) ?? each.textContent;
    return [...within.querySelectorAll('a, button, input, select, textarea, [role=textbox]')]
        .filter(each => each.checkVisibility()).map(each => [nameOf(each).trim(), each]);
})"""


class Page:
    def __init__(self, tab):
        self.tab, self.origin, self.expected = tab, "", []
        for domain in ("Runtime", "Log", "Page"):
            tab.ask(f"{domain}.enable")
        tab.ask("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(1440, 900)

    def resize(self, width, height):
        self.tab.ask(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def leave(self):
        """Also from unsaved edits, about which the browser would ask."""
        self.tab.value("Event.prototype.preventDefault = () => {}")
        self.tab.open("about:blank")

    def follow(self, link, accepting=True):
        self.origin = "/".join(link.split("/")[:3])
        self.leave()
        self.tab.open(link.strip())
        self.until("document.querySelector('.shell, .sign-in')")
        if accepting:
            self.accept_account()
        return self

    def accept_account(self):
        if self.texts(".switched"):
            self.tab.value("document.querySelector('.switched button:last-child').click()")
            self.until("document.querySelector('.shell')")

    def sign_in(self, caller):
        return self.follow(f"{caller.server.url}/ui/#token={caller.key}")

    def visit(self, path):
        return self.follow(f"{self.origin}/ui{path}")

    def wait(self, observe, is_right=bool):
        deadline = time.monotonic() + PATIENCE
        while not is_right(seen := observe()):
            assert time.monotonic() < deadline, (seen, self.text(), self.complaints())
            time.sleep(0.02)
        return seen

    def until(self, script):
        self.wait(lambda: self.tab.value(f"!!({script})"))

    def texts(self, selector):
        script = f"[...document.querySelectorAll({json.dumps(selector)})].map(each => each.innerText.trim())"
        return self.tab.value(script) or []

    def text(self, selector="body"):
        return "\n".join(self.texts(selector))

    def sees(self, *texts, within="body"):
        self.wait(lambda: self.text(within), lambda shown: all(text in shown for text in texts))

    def loses(self, text, within="main"):
        self.wait(lambda: self.text(within), lambda shown: text not in shown)

    def lists(self, *names):
        self.wait(lambda: self.texts("tbody .name"), lambda shown: shown == list(names))

    def controls(self, row=None):
        return self.tab.value(f"{_CONTROLS}({json.dumps(row)}).map(([name]) => name)")

    def control(self, name, row=None):
        """A script for the last one of that name."""
        return f"{_CONTROLS}({json.dumps(row)}).findLast(([name]) => name === {json.dumps(name)})[1]"

    def click(self, name, row=None):
        """The page may shift between the aim and the click, which is then swallowed and made again."""
        aim = f"""(each => {{
            each.scrollIntoView({{block: 'nearest'}});
            const box = each.getBoundingClientRect(), x = box.x + box.width / 2, y = box.y + box.height / 2;
            const isReady = !each.disabled && each.ariaBusy !== 'true';
            if (!isReady || !each.contains(document.elementFromPoint(x, y))) return false;
            window.hasMissed = false;
            addEventListener('click', event => {{
                window.hasMissed = !each.contains(event.target);
                if (hasMissed) event.preventDefault(), event.stopPropagation();
            }}, {{capture: true, once: true}});
            return {{x, y}};
        }})({self.control(name, row)})"""

        def has_hit():
            place = self.wait(lambda: (name, self.tab.value(aim)), lambda seen: seen[1])[1]
            for kind in ("mousePressed", "mouseReleased"):
                self.tab.ask("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
            return not self.tab.value("window.hasMissed")

        self.wait(has_hit)

    def press(self, key, modifiers=0):
        code = _KEYS.get(key) or ord(key.upper())
        details = {"key": key, "windowsVirtualKeyCode": code, "modifiers": modifiers}
        self.tab.ask("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **details)
        self.tab.ask("Input.dispatchKeyEvent", type="keyUp", **details)

    def type(self, text):
        self.tab.ask("Input.insertText", text=text)

    def fill(self, name, text):
        self.click(name)
        self.press("a", CTRL)
        self.type(text)

    def choose(self, name, value):
        self.until(f"""(each => {{
            each.value = {json.dumps(value)};
            return each.selectedIndex >= 0 && each.dispatchEvent(new Event('change', {{bubbles: true}}));
        }})({self.control(name)})""")

    def submit(self, action, **fields):
        """Fills in the dialog, and waits until it has been accepted."""
        self.until("(window.asked = document.querySelector('dialog[open]'))")
        for name, text in fields.items():
            self.fill(name.replace("_", " "), text)
        self.click(action)
        self.until("!asked.isConnected")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.tab.ask("Page.captureScreenshot")["result"]["data"]))

    def complaints(self):
        """Errors on the console, which include violations of the policy, but not those `expected`."""
        self.tab.value("0")
        found = [
            json.dumps(event["params"])
            for event in self.tab.events
            if event.get("method") == "Runtime.exceptionThrown"
            or (event.get("method") == "Runtime.consoleAPICalled" and event["params"]["type"] == "error")
            or (event.get("method") == "Log.entryAdded" and event["params"]["entry"]["level"] == "error")
        ]
        return [each for each in found if not any(text in each for text in self.expected)]
