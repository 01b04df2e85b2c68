// Parses the profile that html.c wrote, and decodes each table into one typed array per column.

export const KINDS = ["native", "kernel", "managed", "unknown"];
export const UNKNOWN = KINDS.indexOf("unknown");
// These values must match enum location_flag.
export const INLINED = 1, TAIL_CALL = 2;
// A frame id is an index times FLAG_VALUES, plus the location flags. The first indexes are those of
// the functions. They are followed by the root, the truncation marker, and Model's `groups`.
export const FLAG_VALUES = 4;
export const FILTER_NAMES = ["service", "command", "image"];

const DIGITS = new Uint8Array(128);
[..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"].forEach((digit, value) => {
	DIGITS[digit.charCodeAt(0)] = value;
});

// Decodes `text` into the columns `names`. The first `skippedRows` rows are not encoded in `text`,
// and remain zero.
export function decodeTable(text, names, skippedRows = 0) {
	let valueCount = 0;
	for (let offset = 0; offset < text.length; offset++)
		if (DIGITS[text.charCodeAt(offset)] < 32)
			valueCount++;
	const table = { length: skippedRows + valueCount / names.length };
	const columns = names.map(name => {
		table[name] = new (name === "count" ? Float64Array : Uint32Array)(table.length);
		return table[name];
	});
	for (let row = skippedRows, offset = 0; row < table.length; row++) {
		for (let column = 0; column < columns.length; column++) {
			let value = 0;
			for (let scale = 1, digit = 32; digit >= 32; scale *= 32) {
				digit = DIGITS[text.charCodeAt(offset++)];
				value += (digit & 31) * scale;
			}
			columns[column][row] = value;
		}
	}
	return table;
}

export function readProfile(json) {
	const data = JSON.parse(json);
	data.functions =
		decodeTable(data.functions, ["name", "image", "file", "line", "kind", "inlined"]);
	data.locations = decodeTable(data.locations, ["func", "flags", "file", "line"]);
	data.nodes = decodeTable(data.nodes, ["parent", "label"], 1);
	data.nodes.parent = data.nodes.parent.map((distance, node) => node - distance);
	data.tasks = decodeTable(data.tasks, ["service", "command", ...data.rootFields.keys()]);
	data.samples = decodeTable(data.samples,
		["node", "task", "truncated", "profileIndex", "step", "count"]);

	// The encoded step numbers include gaps. Convert them to indexes into each profile's `steps`.
	const stepIndexes = data.sides.map(profile => {
		profile.steps = profile.steps.map(([time, offset, ms]) =>
			({ time, offset, seconds: ms / 1000 }));
		const start = profile.steps[0].time;
		return new Map(profile.steps.map(({ time }, index) => [(time - start) / data.step, index]));
	});
	data.samples.step = data.samples.step.map((step, i) =>
		stepIndexes[data.samples.profileIndex[i]].get(step));
	return data;
}
