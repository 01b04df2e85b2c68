// Keys that identify frames in a URL. A key is a hash of the frame's names, so it is short, and it
// identifies the same frame in a report that was written again.
import { FLAG_VALUES } from "./data.js";

// Continues the FNV-1a `hash` with `text`.
function hashText(text, hash = 0x811c9dc5) {
	for (let i = 0; i < text.length; i++)
		hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
	return hash >>> 0;
}

// A key is the hash in base 36. If the frame has flags, or if earlier frames have the same hash,
// it continues with `_` and a number that encodes both.
export class FrameKeys {
	constructor(model) {
		this.model = model;
	}

	// The hash of each frame without flags.
	get hashes() {
		if (this.cachedHashes)
			return this.cachedHashes;
		const { model } = this, { functions, strings } = model.data, imageHashes = [];
		const hashes = new Uint32Array(model.frameCount / FLAG_VALUES);
		for (let index = 0; index < hashes.length; index++) {
			const image = functions.image[index];
			const seed =
				index < functions.length ? imageHashes[image] ??= hashText(strings[image]) : 0;
			hashes[index] = hashText(model.getFrameName(index * FLAG_VALUES), seed);
		}
		return this.cachedHashes = hashes;
	}

	formatKey(frame) {
		const { hashes } = this, index = Math.floor(frame / FLAG_VALUES), hash = hashes[index];
		let variant = frame % FLAG_VALUES;
		for (let i = hashes.indexOf(hash); i < index; i = hashes.indexOf(hash, i + 1))
			variant += FLAG_VALUES;
		return hash.toString(36) + (variant ? `_${variant}` : "");
	}

	// Returns the frame of `key`, or -1 if there is none.
	parseKey(key) {
		const match = /^([0-9a-z]+)(?:_(\d+))?$/.exec(key);
		if (!match)
			return -1;
		const { hashes } = this, hash = parseInt(match[1], 36);
		let index = hashes.indexOf(hash), variant = Number(match[2] ?? 0);
		for (; index >= 0 && variant >= FLAG_VALUES; variant -= FLAG_VALUES)
			index = hashes.indexOf(hash, index + 1);
		return index < 0 ? -1 : index * FLAG_VALUES + variant;
	}
}
