// DOM helpers for the views. Names from the profile are only used as text nodes or canvas text.

export const getElement = id => document.getElementById(id);

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export function createElement(tag, className, ...children) {
	const element = document.createElement(tag);
	if (className)
		element.className = className;
	element.append(...children);
	return element;
}

// Returns a function that schedules `callback` to run once, before the next animation frame.
export function throttleToFrame(callback) {
	let pending = false;
	return () => {
		if (!pending)
			requestAnimationFrame(() => {
				pending = false;
				callback();
			});
		pending = true;
	};
}

// Resizes `canvas` to `width` by `height` CSS pixels at device resolution, clears it, and returns
// its 2D context.
export function prepareCanvas(canvas, width, height) {
	const ratio = window.devicePixelRatio;
	const [deviceWidth, deviceHeight] = [width, height].map(size => Math.round(size * ratio));
	if (canvas.width !== deviceWidth || canvas.height !== deviceHeight) {
		Object.assign(canvas, { width: deviceWidth, height: deviceHeight });
		Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
	}
	const context = canvas.getContext("2d");
	context.setTransform(ratio, 0, 0, ratio, 0, 0);
	context.clearRect(0, 0, width, height);
	context.textBaseline = "middle";
	return context;
}

// Returns the scroll offset nearest to that of `scroller` at which an interval is visible.
export function getScrollOffset(scroller, top, height) {
	return Math.max(clamp(scroller.scrollTop, top + height - scroller.clientHeight, top), 0);
}

// Shows `text` in `element`, or hides `element` if `text` is empty.
export function showMessage(element, text) {
	Object.assign(element, { textContent: text, hidden: !text });
}

export function showTooltip(event, title, ...lines) {
	const tooltip = getElement("tip"), gap = 14;
	tooltip.replaceChildren(createElement("b", "", title),
		...lines.map(line => createElement("div", "", line)));
	tooltip.hidden = false;
	const x = Math.min(event.clientX + gap, window.innerWidth - tooltip.offsetWidth - gap);
	const fitsBelow = event.clientY + gap + tooltip.offsetHeight < window.innerHeight;
	const y = fitsBelow ? event.clientY + gap : event.clientY - gap - tooltip.offsetHeight;
	tooltip.style.transform = `translate(${Math.max(x, 0)}px, ${Math.max(y, 0)}px)`;
}

export function hideTooltip() {
	getElement("tip").hidden = true;
}

// `actions` maps each event.key to a handler. Keys pressed with Ctrl, Meta or Alt are ignored.
export function addKeyHandlers(target, actions) {
	target.addEventListener("keydown", event => {
		const action = actions[event.key];
		if (!action || event.ctrlKey || event.metaKey || event.altKey || action(event) === false)
			return;
		event.preventDefault();
		event.stopPropagation();
	});
}

// Creates a cell with a background bar that covers `fraction` of its width.
export function createBarCell(tag, text, fraction) {
	const cell = createElement(tag, "number bar", text);
	cell.style.setProperty("--share", `${100 * (fraction || 0)}%`);
	return cell;
}
