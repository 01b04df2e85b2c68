"""Runs headless Chromium and Firefox without network access, and controls them with WebDriver."""

import contextlib
import http.client
import itertools
import json
import os
import pathlib
import re
import signal
import socket
import subprocess
import tempfile

import pytest
import websocket

from harness import wait_until

COMMAND_TIMEOUT_SECONDS = 300

CHROMIUM_FLAGS = [
    "disable-gpu", "in-process-gpu", "disable-quic", "no-first-run", "disable-sync",
    "disable-background-networking", "disable-component-update", "disable-smooth-scrolling",
    "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND",
    *(["no-sandbox"] if os.geteuid() == 0 else [])]

FIREFOX_PREFERENCES = {
    # No name is resolved, and the services that would connect are off.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,",
    "general.smoothScroll": False,
    "focusmanager.testmode": True,
    # The remaining preferences save CPU time.
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "extensions.webextensions.remote": False,
    "fission.autostart": False,
    "ui.prefersReducedMotion": 1,
    "browser.sessionstore.interval": 3600000,
    "places.history.enabled": False,
}

# Browsers differ in what they log, so the page's own events are recorded.
RECORD_ERRORS = """() => {
    window.testErrors = [];
    addEventListener("error", event => testErrors.push(event.message));
    addEventListener("unhandledrejection", event => testErrors.push(String(event.reason)));
    addEventListener("securitypolicyviolation", event =>
        testErrors.push(`CSP: ${event.effectiveDirective}`));
}"""


class Browser:
    """A session with one tab.

    A subclass has build_command(directory), which returns the command that starts it with its
    profile in `directory`, and PORT_PATTERN, which finds the port in the command's output.
    """

    viewport = None

    def call_function(self, source, *arguments):
        """Call the JavaScript function `source` and await it. All values are passed as JSON."""
        call = f"({source})(...{json.dumps(arguments)})"
        return json.loads(self.evaluate(f"(async () => JSON.stringify(await {call} ?? null))()"))

    def set_viewport(self, width, height):
        if self.viewport != (width, height):
            self.resize_viewport(width, height)
            self.viewport = width, height


class Chromium(Browser):
    """Uses classic WebDriver, because ChromeDriver's BiDi takes twice the CPU time."""

    PORT_PATTERN = r"successfully on port (\d+)\."

    @staticmethod
    def build_command(directory):
        return ["chromedriver", "--port=0"]

    def __init__(self, port):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, COMMAND_TIMEOUT_SECONDS)
        self.path = "/session"
        options = {"binary": "/usr/bin/chromium-headless-shell",
                   "args": [f"--{flag}" for flag in CHROMIUM_FLAGS]}
        session = self.send_command(
            "", capabilities={"alwaysMatch": {"goog:chromeOptions": options}})
        self.path += f"/{session['sessionId']}"
        self.send_devtools_command("Page.addScriptToEvaluateOnNewDocument",
                                   source=f"({RECORD_ERRORS})()")

    def send_command(self, path, **parameters):
        self.connection.request("POST", self.path + path, json.dumps(parameters).encode())
        response = self.connection.getresponse()
        value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def send_devtools_command(self, method, **parameters):
        return self.send_command("/goog/cdp/execute", cmd=method, params=parameters)

    def evaluate(self, expression):
        reply = self.send_devtools_command("Runtime.evaluate", expression=expression,
                                           awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"]["value"]

    def navigate(self, url):
        self.send_command("/url", url=url)

    def reload(self):
        self.send_command("/refresh")

    def perform_actions(self, actions):
        self.send_command("/actions", actions=actions)

    def resize_viewport(self, width, height):
        self.send_devtools_command("Emulation.setDeviceMetricsOverride", width=width, height=height,
                                   deviceScaleFactor=1, mobile=False)


class Firefox(Browser):
    """Uses WebDriver BiDi, which Firefox implements without a separate driver."""

    PORT_PATTERN = r"BiDi listening on ws://127.0.0.1:(\d+)\n"

    @staticmethod
    def build_command(directory):
        (directory / "user.js").write_text("".join(
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
            for name, value in FIREFOX_PREFERENCES.items()))
        # The viewport may exceed the window, and only the window's pixels cost CPU time.
        return ["firefox-esr", "--headless", "--no-remote", "--profile", directory,
                "--remote-debugging-port=0", "--width=500", "--height=120"]

    def __init__(self, port):
        # Passing a socket makes the client ignore proxy variables.
        self.connection = websocket.create_connection(
            f"ws://127.0.0.1:{port}/session", COMMAND_TIMEOUT_SECONDS, suppress_origin=True,
            socket=socket.create_connection(("127.0.0.1", port), COMMAND_TIMEOUT_SECONDS),
            skip_utf8_validation=True)
        self.command_ids = itertools.count()
        self.send_command("session.new", capabilities={})
        # In the initial tab, the address bar has the focus.
        self.context = self.send_command("browsingContext.create", type="tab")["context"]
        self.send_command("script.addPreloadScript", functionDeclaration=RECORD_ERRORS)

    def send_command(self, method, **parameters):
        command_id = next(self.command_ids)
        self.connection.send(json.dumps({"id": command_id, "method": method, "params": parameters}))
        reply = json.loads(self.connection.recv())
        assert (reply["type"], reply["id"]) == ("success", command_id), reply
        return reply["result"]

    def evaluate(self, expression):
        reply = self.send_command("script.evaluate", expression=expression, awaitPromise=True,
                                  target={"context": self.context})
        assert reply["type"] == "success", reply
        return reply["result"]["value"]

    def navigate(self, url):
        self.send_command("browsingContext.navigate", context=self.context, url=url,
                          wait="complete")

    def reload(self):
        self.send_command("browsingContext.reload", context=self.context, wait="complete")

    def perform_actions(self, actions):
        self.send_command("input.performActions", context=self.context, actions=actions)

    def resize_viewport(self, width, height):
        self.send_command("browsingContext.setViewport", context=self.context,
                          viewport={"width": width, "height": height})


BROWSERS = {"chromium": Chromium, "firefox": Firefox}
# The groups keep the tests of a browser on one worker, so that it is started once.
BROWSER_PARAMETERS = [pytest.param(name, marks=pytest.mark.xdist_group(f"html-{name}"))
                      for name in BROWSERS]
# For tests of recorded or large data, which are slow and use no further browser features.
chromium_only = pytest.mark.parametrize("browser", BROWSER_PARAMETERS[:1], indirect=True,
                                        scope="package")


@contextlib.contextmanager
def start_browser(name):
    """Yield a Browser with a new profile, and kill its processes when the block exits."""
    with contextlib.ExitStack() as stack:
        directory = pathlib.Path(stack.enter_context(
            tempfile.TemporaryDirectory(prefix="browser-", ignore_cleanup_errors=True)))
        browser_class = BROWSERS[name]
        log_path = directory / "output.log"
        process = stack.enter_context(subprocess.Popen(
            browser_class.build_command(directory), stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log_path.open("w")), stderr=subprocess.STDOUT,
            start_new_session=True,
            env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": directory,
                 "TMPDIR": directory, "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}))
        stack.callback(os.killpg, process.pid, signal.SIGKILL)

        def find_port():
            output = log_path.read_text(errors="replace")
            assert process.poll() is None, output
            return re.search(browser_class.PORT_PATTERN, output)

        yield browser_class(int(wait_until(find_port)[1]))
