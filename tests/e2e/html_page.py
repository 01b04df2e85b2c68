"""Drives an HTML report with mouse and keyboard input, and reads what it shows."""

import os
import re
import statistics

FLAME_ROW_HEIGHT = 19
TIME_ZONE_ENV = dict(os.environ, TZ="CET-1CEST,M3.5.0,M10.5.0/3")


class Keys:
    """WebDriver's code points for special keys."""

    TAB, ENTER, SHIFT, CONTROL, ESCAPE, SPACE = "\ue004\ue006\ue008\ue009\ue00c\ue00d"
    PAGE_DOWN, END, HOME, LEFT, UP, RIGHT, DOWN = "\ue00f\ue010\ue011\ue012\ue013\ue014\ue015"


PRESS, RELEASE = {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}


def parse_sample_counts(text):
    """Return the sample counts in the caption `text`."""
    return [int(count.replace(",", "")) for count in re.findall(r"([\d,]+) samples?\b", text)]


def parse_seconds(text):
    """Return the times in `text`, which must be less than 1000 s, in seconds."""
    units_per_second = {"s": 1, "ms": 1e3, "µs": 1e6}
    return [float(value) / units_per_second[unit]
            for value, unit in re.findall(r"([\d.]+) ([mµ]?s)\b", text)]


def parse_megabytes(text):
    """Return the sizes in `text` that are in MB."""
    return [float(value) for value in re.findall(r"([\d.]+) MB\b", text)]


def strip_suffixes(name):
    """Return `name` without the frame suffixes of the folded and HTML formats."""
    for suffix in "_[k]", "_[j]", "_[i]", " [tail call]", " [inlined]":
        name = name.removesuffix(suffix)
    return name.replace(";", ":")


class Page:
    def __init__(self, browser, path, fragment="", size=(1120, 700)):
        self.browser, self.path = browser, path
        # A delayed history update of the previous page would end Firefox's wait for this one.
        self.run_script("() => { for (let id = setTimeout(() => {}); id; id--) clearTimeout(id); }")
        browser.set_viewport(*size)
        self.navigate(fragment)

    def navigate(self, fragment):
        """Go to `fragment`. If the page is already open, it is not loaded again."""
        self.browser.navigate(self.path.as_uri() + (fragment and f"#{fragment}"))
        self.wait_for_render()

    def reload(self):
        assert self.read_errors() == []
        self.browser.reload()
        self.wait_for_render()

    def traverse_history(self, delta):
        """Go back or forward to an entry of this page."""
        self.run_script("delta => new Promise(resolve => {"
                        "addEventListener('popstate', () => resolve()); history.go(delta); })",
                        delta)
        self.wait_for_render()

    def wait_for_render(self):
        """Wait for the page's chain of animation frame callbacks: a recount, and then a redraw."""
        self.run_script("async () => { for (let i = 0; i < 3; i++)"
                        " await new Promise(requestAnimationFrame); }")

    def wait_for_condition(self, expression):
        self.run_script(
            f"async () => {{ while (!({expression})) await new Promise(requestAnimationFrame); }}")
        self.wait_for_render()

    def run_script(self, source, *arguments):
        return self.browser.call_function(source, *arguments)

    def read_errors(self):
        """Return the uncaught errors and the CSP violations since the last call."""
        return self.run_script("() => testErrors.splice(0)")

    def evaluate_on(self, selector, expression):
        """Return the value of `expression`, in which `element` is the first match of `selector`."""
        return self.run_script(f"selector => (element => {expression})"
                               "(document.querySelector(selector))", selector)

    def get_text(self, selector):
        return self.evaluate_on(selector, "element.textContent")

    def get_visible_text(self, selector):
        return self.evaluate_on(selector, "element.checkVisibility() ? element.innerText : ''")

    def get_rectangle(self, selector):
        return self.evaluate_on(selector, "element.getBoundingClientRect()")

    def get_fragment(self):
        return self.run_script("() => location.hash.slice(1)")

    def get_cells(self, row_selector):
        return self.run_script("selector => [...document.querySelectorAll(selector)]"
                               ".map(row => [...row.children].map(cell => cell.textContent))",
                               row_selector)

    def get_function_rows(self):
        return self.get_cells("#rows > div")

    def get_all_function_rows(self):
        """Scroll through the function table, in which only the visible rows exist."""
        return self.run_script("""async () => {
            const table = document.querySelector("#functions"), rows = [];
            table.scrollTop = 0;
            while (rows.length < table.ariaRowCount - 1) {
                await new Promise(requestAnimationFrame);
                for (const row of document.querySelector("#rows").children)
                    if (row.ariaRowIndex - 2 === rows.length)
                        rows.push([...row.children].map(cell => cell.textContent));
                table.scrollTop = rows.length * document.querySelector("#heads").offsetHeight;
            }
            return rows;
        }""")

    def get_function_names(self):
        return [row[-3] for row in self.get_function_rows()]

    def get_line_rows(self):
        return self.get_cells("#lines tbody tr")

    def parse_values(self, text):
        return parse_sample_counts(text)

    def get_cursor(self):
        """Return the name of the selected flame graph frame, and its value in each profile."""
        name, caption, *_ = self.get_cells("#cursor")[0]
        return name, *self.parse_values(caption)

    def traverse_flame_graph(self):
        """Map the path of the selected frame and of each descendant to its value.

        The traversal uses the arrow keys. For speed, their events are dispatched in the page.
        """
        frames = self.run_script("""() => {
            const getCaption = () => document.querySelector("#cursor b"), frames = [];
            // A move of the cursor recreates its caption.
            const moveCursor = key => {
                const caption = getCaption();
                document.querySelector("#flame").dispatchEvent(new KeyboardEvent("keydown", {key}));
                return caption !== getCaption();
            };
            const visitFrame = path => {
                frames.push([path, getCaption().nextElementSibling.textContent]);
                if (!moveCursor("ArrowDown"))
                    return;
                do
                    visitFrame([...path, getCaption().textContent]);
                while (moveCursor("ArrowRight"));
                moveCursor("ArrowUp");
            };
            visitFrame([]);
            return frames;
        }""")
        return {tuple(map(strip_suffixes, path)): self.parse_values(caption)[0]
                for path, caption in frames}

    def perform_actions(self, source_type, *actions):
        self.browser.perform_actions([{"type": source_type, "id": source_type, "actions": actions}])
        self.wait_for_render()

    def press_keys(self, *keys, modifier=None):
        actions = [{"type": action, "value": key}
                   for key in "".join(keys) for action in ("keyDown", "keyUp")]
        if modifier:
            actions = [{"type": "keyDown", "value": modifier}, *actions,
                       {"type": "keyUp", "value": modifier}]
        self.perform_actions("key", *actions)

    def search_for(self, query, *keys):
        """Replace the search text with `query`, as a paste does, and then press `keys`."""
        self.run_script("query => { const field = document.querySelector('#search');"
                        "field.focus(); field.value = query;"
                        "field.dispatchEvent(new InputEvent('input')); }", query)
        self.press_keys(*keys)

    def select_filter(self, name, label):
        """Choose an option of a filter list. WebDriver cannot operate the native popup."""
        self.run_script("(name, label) => { const list = document.querySelector(`#filter-${name}`);"
                        "[...list.options].find(({text}) => text === label).selected = true;"
                        "list.dispatchEvent(new Event('change')); }", name, label)
        self.wait_for_render()

    def find_point(self, selector, x_fraction=0.5, y=None):
        """Return the point at `x_fraction` of an element's width, `y` pixels from its top."""
        box = self.get_rectangle(selector)
        return {"x": round(box["x"] + x_fraction * box["width"]),
                "y": round(box["y"] + (box["height"] / 2 if y is None else y))}

    def create_move(self, *arguments):
        return {"type": "pointerMove", **self.find_point(*arguments)}

    def hover_element(self, *arguments):
        """Move the pointer as for find_point(), and return the lines of the tooltip."""
        self.perform_actions("pointer", self.create_move(*arguments))
        return self.get_tooltip()

    def get_tooltip(self):
        return (self.get_cells("#tip:not([hidden])") or [[]])[0]

    def click_element(self, *arguments):
        self.perform_actions("pointer", self.create_move(*arguments), PRESS, RELEASE)

    def double_click_element(self, selector):
        """The event is dispatched in the page, because two real clicks may be too far apart."""
        self.click_element(selector)
        self.evaluate_on(
            selector, "element.dispatchEvent(new MouseEvent('dblclick', {bubbles: true}))")
        self.wait_for_render()

    def scroll_element(self, selector, offset):
        self.evaluate_on(selector, f"element.scrollTop = {offset}")
        self.wait_for_render()

    def drag_range(self, start, end, plot=".plot"):
        first, middle, last = (self.create_move(plot, x) for x in (start, (start + end) / 2, end))
        self.perform_actions("pointer", first, PRESS, middle, last, RELEASE)

    def hover_frame(self, x_fraction, row):
        """Hover at `x_fraction` in a visible row of the flame graph; return the tooltip lines."""
        return self.hover_element("#flame canvas", x_fraction, (row + 0.5) * FLAME_ROW_HEIGHT)

    def click_frame(self, x_fraction, row):
        self.click_element("#flame canvas", x_fraction, (row + 0.5) * FLAME_ROW_HEIGHT)

    def get_frame_color(self, x_fraction, row):
        """Return the RGB color of a flame graph frame, read above its label."""
        return self.get_canvas_colors("#flame canvas", x_fraction, x_fraction + 0.001, row)[0]

    def get_canvas_colors(self, selector, start=0, end=1, row=None):
        """Return the RGB colors of the opaque pixels of a canvas, in row-major order.

        `start` and `end` are fractions of its width. `row` selects one flame graph row.
        """
        values = self.run_script("""(selector, start, end, y) => {
            const canvas = document.querySelector(selector);
            const copy = new OffscreenCanvas(Math.ceil((end - start) * canvas.width),
                y === null ? canvas.height : 1), context = copy.getContext("2d");
            context.drawImage(canvas, -Math.round(start * canvas.width), -(y ?? 0));
            return [...context.getImageData(0, 0, copy.width, copy.height).data];
        }""", selector, start, end, None if row is None else row * FLAME_ROW_HEIGHT + 2)
        return [tuple(values[i:i + 3]) for i in range(0, len(values), 4) if values[i + 3] == 255]


class WaitPage(Page):
    """A report with waits, whose values are times."""

    def parse_values(self, text):
        # In a difference, the times follow the costs.
        return parse_seconds(text.rpartition(";")[2])

    def get_measure(self):
        return self.get_text("#measures [aria-pressed=true]")

    def get_state_seconds(self):
        """Return the seconds of each state in the legend, in each profile."""
        return {cells[-2]: parse_seconds(cells[-1]) for cells in self.get_cells("#states li")}

    def get_self_seconds(self):
        """Return the nonzero self times in the function table, by function name."""
        return {row[5]: parse_seconds(row[0])[0] for row in self.get_all_function_rows()
                if row[0] != "0 s"}

    def get_state_colors(self):
        """Return the background color of each state's swatch in the legend."""
        return {state: statistics.mode(self.get_canvas_colors(f"#states :nth-child({i}) > canvas"))
                for i, state in enumerate(self.get_state_seconds(), 1)}
