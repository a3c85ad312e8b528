"""Headless Chromium, for pages that are files."""

from __future__ import annotations

import importlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,900",
)


class Browser:
    def __init__(self) -> None:
        # Only the tests of pages need Selenium.
        webdriver = importlib.import_module("selenium.webdriver")
        service = importlib.import_module("selenium.webdriver.chrome.service")
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in (*FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        driver = service.Service(shutil.which("chromedriver"))
        self._driver = webdriver.Chrome(service=driver, options=options)

    def close(self) -> None:
        self._driver.quit()

    def visit(self, page: Path, theme: str = "light") -> list[str]:
        """Return all that the console said, and every request but the one for the page."""
        features = [{"name": "prefers-color-scheme", "value": theme}]
        self._driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self._driver.get("about:blank")
        self._driver.get_log("performance")
        self._driver.get(page.as_uri())
        log = self._driver.get_log("performance")
        events = [json.loads(entry["message"])["message"] for entry in log]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        urls = [event["params"]["request"]["url"] for event in sent]
        assert page.as_uri() in urls
        said = [entry["message"] for entry in self._driver.get_log("browser")]
        return said + [url for url in urls if url != page.as_uri() and url != "data:,"]

    def each(self, selector: str, expression: str = "e.textContent") -> list[Any]:
        """The expression's value for each element `e` that matches."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return list(self._driver.execute_script(script, selector))
