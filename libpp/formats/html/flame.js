// The flame graph view. It lays out only the boxes that are in the viewport and wide enough to see.
import { createRootNode } from "./flame_tree.js";
import { INLINED, TAIL_CALL } from "./data.js";
import { addKeyHandlers, clamp, createElement } from "./widgets.js";
import { getElement, prepareCanvas, throttleToFrame } from "./widgets.js";
import { getScrollOffset, hideTooltip, showMessage, showTooltip } from "./widgets.js";
import { explainEmptySelection, formatCount } from "./format.js";
import { formatFrameFlags, formatFrameOrigin, formatSamples } from "./format.js";

const ROW_HEIGHT = 19, MIN_BOX_WIDTH = 2, MIN_LABEL_WIDTH = 24;
// Rows below the viewport are also laid out, to determine the scroll height: at least
// LOOKAHEAD_ROWS, and in top-down mode, where it is cheap, all rows up to LOOKAHEAD_BOXES boxes.
const LOOKAHEAD_ROWS = 12, LOOKAHEAD_BOXES = 10000;
// A zoom scrolls until these rows above and below the frame are visible, if they fit.
const CALLER_ROWS = 2, CALLEE_ROWS = 8;
// The rounding error of a position, as a fraction of the root's width.
const POSITION_TOLERANCE = 1e-9;

export class FlameGraph {
	// `onChange` is called after each action of the user, with its history group. `onSelect` is
	// called before that with the function index of a frame that the user selects.
	constructor(model, palette, onSelect, onChange) {
		Object.assign(this, { model, palette, onSelect, onChange });
		this.scroller = getElement("flame");
		this.canvas = this.scroller.querySelector("canvas");
		this.selectedFunction = -1;
		this.boxes = [];
		this.pointer = null; // The last pointer event, while the pointer is over the canvas.
		this.redraw = throttleToFrame(() => this.drawView());
		new ResizeObserver(this.redraw).observe(this.scroller);
		this.addPointerListeners();
		this.addKeyListeners();
	}

	// Returns the argument for showGraph() that restores the graph. `magnification` is null, or the
	// start and the width of the viewport as fractions of the zoomed node.
	getGraph() {
		const { mode, rootFunction, zoomed } = this;
		const offset = Math.max(this.start - zoomed.start, 0);
		const magnification =
			this.width < zoomed.width ? [offset / zoomed.width, this.width / zoomed.width] : null;
		return { mode, rootFunction, path: this.savedZoomPath ?? zoomed.path, magnification };
	}

	showGraph({ mode, rootFunction = -1, path = [], magnification }) {
		Object.assign(this, { mode, rootFunction, savedZoomPath: path, savedCursorPath: path });
		this.scroller.scrollTop = 0;
		this.rebuildTree();
		if (magnification) {
			const { start, width } = this.zoomed;
			this.setView(start + magnification[0] * width, magnification[1] * width);
		}
	}

	// Rebuilds the tree after the counts changed. The cursor and the zoomed node are restored as
	// far as possible.
	rebuildTree() {
		const { model } = this;
		const cursorPath = this.savedCursorPath ?? this.cursor.path;
		const zoomPath = this.savedZoomPath ?? this.zoomed.path;
		this.root = createRootNode(model, this.mode, this.rootFunction);
		this.moveCursor(this.root.findDescendant(cursorPath));
		this.zoomTo(this.root.findDescendant(zoomPath));
		// These frames may be absent from one range or measure, and present again in the next.
		Object.assign(this, { savedCursorPath: cursorPath, savedZoomPath: zoomPath });
		showMessage(getElement("no-frames"), this.root.width ? "" : this.explainEmptyGraph());
	}

	explainEmptyGraph() {
		const { model } = this;
		if (!model.getWidth(model.totals))
			return explainEmptySelection(model);
		return `${model.getFrameName(this.root.frame)} has no samples in this selection.`;
	}

	zoomTo(node) {
		this.zoomed = node;
		this.savedZoomPath = null;
		this.setView(node.start, node.width);
		this.scrollToRows(node.depth - CALLER_ROWS, node.depth + CALLEE_ROWS);
	}

	// If the viewport extends beyond the zoomed node, the zoom moves up to a node that contains it.
	setView(start, width) {
		const { root, model } = this, tolerance = POSITION_TOLERANCE * root.width;
		const oneCount = Math.min(...model.scales.filter(Boolean), this.zoomed.width);
		this.width = clamp(width, oneCount, root.width);
		this.start = clamp(start, 0, root.width - this.width);
		const containsView = node => node.start <= this.start + tolerance &&
			node.start + node.width >= this.start + this.width - tolerance;
		while (this.zoomed.parent && !containsView(this.zoomed)) {
			this.zoomed = this.zoomed.parent;
			this.savedZoomPath = null;
		}
		getElement("unzoom").disabled = !this.isZoomed;
		this.redraw();
	}

	get isZoomed() {
		return this.zoomed !== this.root || this.width !== this.root.width;
	}

	// Zooms by `factor` around the point at `fraction` of the viewport's width.
	zoomBy(factor, fraction) {
		const width = Math.max(this.width / factor, Math.min(...this.model.scales.filter(Boolean)));
		this.setView(this.start + (this.width - width) * fraction, width);
		this.onChange("magnify");
	}

	resetZoom() {
		this.moveCursor(this.root);
		this.zoomTo(this.root);
		this.onChange(null);
	}

	moveCursor(node) {
		const { model } = this;
		this.cursor = node;
		this.savedCursorPath = null;
		getElement("cursor").replaceChildren(
			createElement("b", "",
				model.getFrameName(node.frame) + formatFrameFlags(model, node.frame)), " ",
			createElement("span", "", formatSamples(model, node.counts)),
			...model.formatBreakdown(node.counts).map(text => createElement("small", "", text)));
		this.scrollToRows(node.depth, node.depth);
	}

	// The scroll height depends on the layout, so the graph scrolls when it is next drawn.
	scrollToRows(first, last) {
		this.scrollTarget = { top: first * ROW_HEIGHT, height: (last - first + 1) * ROW_HEIGHT };
		this.redraw();
	}

	selectNode(node) {
		this.moveCursor(node);
		this.zoomTo(node);
		this.onSelect(this.model.getFunction(node.frame));
		this.onChange(null);
	}

	// Moves the cursor to `node`, and adjusts the viewport so that its box is visible and labelled.
	navigateTo(node) {
		if (!node)
			return;
		const middle = node.start + node.width / 2;
		const minFraction = MIN_LABEL_WIDTH / this.scroller.clientWidth;
		if (node.depth <= this.zoomed.depth && node !== this.zoomed)
			this.zoomTo(node);
		else if (middle < this.start || middle > this.start + this.width ||
			node.width < minFraction * this.width) {
			const width = Math.min(this.width, node.width / minFraction);
			this.setView(middle - width / 2, width);
		}
		this.moveCursor(node);
		this.onChange("cursor");
	}

	addKeyListeners() {
		const getSibling = offset =>
			this.cursor.parent?.children[this.cursor.siblingIndex + offset];
		const getCursorFraction = () =>
			clamp((this.cursor.start + this.cursor.width / 2 - this.start) / this.width || 0, 0, 1);
		addKeyHandlers(this.scroller, {
			ArrowUp: () => this.navigateTo(this.cursor.parent),
			ArrowDown: () => this.navigateTo(this.cursor.children[0]),
			ArrowLeft: () => this.navigateTo(getSibling(-1)),
			ArrowRight: () => this.navigateTo(getSibling(1)),
			Enter: () => this.selectNode(this.cursor),
			"+": () => this.zoomBy(2, getCursorFraction()),
			"-": () => this.zoomBy(0.5, getCursorFraction()),
			Escape: () => (this.isZoomed || this.cursor !== this.root) && this.resetZoom(),
		});
	}

	addPointerListeners() {
		const { canvas, scroller } = this;
		const clearPointer = () => {
			this.pointer = null;
			hideTooltip();
		};
		scroller.addEventListener("scroll", this.redraw);
		document.addEventListener("scroll", clearPointer);
		canvas.addEventListener("pointerleave", clearPointer);
		canvas.addEventListener("pointermove", event => {
			this.pointer = event;
			this.updateTooltip();
		});
		canvas.addEventListener("click", event => {
			const box = this.findBox(event);
			if (box?.node)
				this.selectNode(box.node);
			else if (box)
				this.zoomBy(8, event.offsetX / scroller.clientWidth);
		});
		canvas.addEventListener("wheel", event => {
			const deltaX = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
			if (event.ctrlKey) {
				this.zoomBy(2 ** (-event.deltaY / 150), event.offsetX / scroller.clientWidth);
			} else if (event.shiftKey || Math.abs(deltaX) > Math.abs(event.deltaY)) {
				this.setView(this.start + this.width * deltaX / scroller.clientWidth, this.width);
				this.onChange("magnify");
			} else {
				return;
			}
			event.preventDefault();
		}, { passive: false });
	}

	// Describes the box that is under the pointer.
	updateTooltip() {
		const { model, pointer } = this, box = this.findBox(pointer), { node } = box ?? {};
		this.canvas.classList.toggle("pointing", Boolean(box));
		if (node)
			showTooltip(pointer,
				model.getFrameName(node.frame) + formatFrameFlags(model, node.frame),
				formatSamples(model, node.counts), ...model.formatBreakdown(node.counts),
				formatFrameOrigin(model, node.frame));
		else if (box)
			showTooltip(pointer, `${formatCount(box.hiddenCount, "frame")} too narrow to draw`,
				"click to magnify");
		else
			hideTooltip();
	}

	findBox({ clientX, clientY }) {
		const { left, top } = this.scroller.getBoundingClientRect(), x = clientX - left;
		const depth = Math.floor((clientY - top + this.scroller.scrollTop) / ROW_HEIGHT);
		return this.boxes.find(box => box.depth === depth && x >= box.left && x < box.right);
	}

	// Returns the boxes to draw. Each has a `node`, or represents `hiddenCount` narrow nodes.
	layOutBoxes(pixels, lastRow) {
		const boxes = [], scale = pixels / this.width, end = this.start + this.width;
		const addBox = (depth, from, to, node, hiddenCount) => boxes.push({
			depth, node, hiddenCount,
			left: Math.max((from - this.start) * scale, 0),
			right: Math.min((to - this.start) * scale, pixels),
		});
		const maxBoxes = this.mode === "top-down" ? LOOKAHEAD_BOXES : 0;
		if (this.width)
			addBox(0, 0, this.root.width, this.root, 0);
		for (const { node, depth } of boxes) {
			if (!node || depth >= lastRow && boxes.length > maxBoxes)
				continue;
			const { children } = node, last = children.at(-1);
			for (const child of children) {
				if ((end - child.start) * scale < 0.01)
					break;
				if (child.width * scale < MIN_BOX_WIDTH) {
					if (last.start + last.width > this.start)
						addBox(depth + 1, child.start, last.start + last.width, null,
							children.length - child.siblingIndex);
					break;
				}
				if ((child.start + child.width - this.start) * scale > 0.01)
					addBox(depth + 1, child.start, child.start + child.width, child, 0);
			}
		}
		return boxes;
	}

	drawView() {
		const { scroller, scrollTarget } = this;
		const { clientWidth: width, clientHeight: height } = scroller;
		const context = prepareCanvas(this.canvas, width, height);
		const offset = scrollTarget ?
			getScrollOffset(scroller, scrollTarget.top, scrollTarget.height) : scroller.scrollTop;
		const boxes =
			this.layOutBoxes(width, Math.ceil((offset + height) / ROW_HEIGHT) + LOOKAHEAD_ROWS);
		const rowCount = boxes.length && boxes.at(-1).depth + 1;
		this.canvas.parentNode.style.height = `${rowCount * ROW_HEIGHT}px`;
		if (scrollTarget)
			scroller.scrollTop = offset;
		this.scrollTarget = null;
		const { scrollTop } = scroller;
		this.boxes = boxes.filter(({ depth }) =>
			(depth + 1) * ROW_HEIGHT > scrollTop && depth * ROW_HEIGHT < scrollTop + height);
		for (const box of this.boxes)
			this.drawBox(context, box, box.depth * ROW_HEIGHT - scrollTop);
		if (this.pointer)
			this.updateTooltip();
	}

	drawBox(context, { node, left, right }, top) {
		const { model, palette } = this, width = Math.max(right - left - 1, 0.5);
		if (!node) {
			context.fillStyle = palette.plain;
			context.fillRect(left, top + 5, width, ROW_HEIGHT - 11);
			return;
		}
		const flags = model.getFlags(node.frame);
		const isMatch = model.found && model.isMatch(node.frame);
		const opacity = model.found && !isMatch ? 0.35 : 1;
		const prefix = (flags & TAIL_CALL ? "↪ " : "") + (flags & INLINED ? "∙ " : "");
		let label = { text: "", width: 0 };
		if (width >= MIN_LABEL_WIDTH) {
			context.font = `${flags & INLINED ? "italic " : ""}12px ${palette.sans}`;
			label = truncateText(context, prefix + model.getFrameName(node.frame), width - 7);
		}
		context.globalAlpha = opacity * (flags && !isMatch && !model.isDifference ? 0.6 : 1);
		if (isMatch && !model.isDifference) {
			context.fillStyle = palette.found;
			context.fillRect(left, top, width, ROW_HEIGHT - 1);
		} else {
			palette.fillNode(context, model, node, { left, top, width, height: ROW_HEIGHT - 1,
				labelWidth: label.width && label.width + 8 });
		}
		context.globalAlpha = (1 + opacity) / 2;
		if (label.text) {
			context.fillStyle = palette.text;
			context.fillText(label.text, left + 4, top + ROW_HEIGHT / 2);
		}
		context.globalAlpha = 1;
		const isCursor = node === this.cursor && node.parent;
		if (isCursor ||
			this.selectedFunction >= 0 && model.getFunction(node.frame) === this.selectedFunction) {
			context.strokeStyle = isCursor ? palette.text : palette.accent;
			context.lineWidth = 1.5;
			context.strokeRect(left + 0.75, top + 0.75, width - 1.5, ROW_HEIGHT - 2.5);
		}
	}
}

// Returns the longest prefix of `name` that fits in `maxWidth` pixels, as {text, width}.
function truncateText(context, name, maxWidth) {
	// No character is narrower than 2 pixels, so a very long name is never measured in full.
	let length = Math.min(name.length, Math.ceil(maxWidth / 2));
	for (;;) {
		const text = length < name.length ? `${name.slice(0, length)}…` : name;
		const { width } = context.measureText(text);
		if (width <= maxWidth || !length)
			return { text, width };
		length = Math.min(length - 1, Math.floor(length * maxWidth / width));
	}
}
