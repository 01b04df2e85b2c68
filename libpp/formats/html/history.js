// Saves URL fragments in the browser's history.

// Browsers ignore or reject frequent updates, which a held key or a wheel would cause, so a token
// bucket limits them. An update that has to wait is merged with those that follow it.
const MAX_TOKENS = 40, TOKEN_INTERVAL_MS = 250;

export class FragmentHistory {
	// `onNavigate` is called when the user navigates to another fragment.
	constructor(onNavigate) {
		this.tokenCount = MAX_TOKENS;
		this.refillTime = 0;
		this.discardPendingUpdate();
		window.addEventListener("popstate", () => {
			this.discardPendingUpdate();
			onNavigate();
		});
	}

	discardPendingUpdate() {
		clearTimeout(this.timer);
		this.fragment = location.hash.slice(1);
		this.group = null;
		this.addsEntry = false;
	}

	// Consecutive calls with the same `group`, unless it is null, share one history entry.
	saveFragment(fragment, group) {
		if (fragment === this.fragment)
			return;
		this.addsEntry ||= !group || group !== this.group;
		Object.assign(this, { fragment, group });
		this.updateUrl();
	}

	endGroup() {
		this.group = null;
	}

	updateUrl() {
		const now = performance.now();
		this.tokenCount =
			Math.min(this.tokenCount + (now - this.refillTime) / TOKEN_INTERVAL_MS, MAX_TOKENS);
		this.refillTime = now;
		clearTimeout(this.timer);
		if (this.tokenCount < 1) {
			this.timer = setTimeout(() => this.updateUrl(), TOKEN_INTERVAL_MS);
			return;
		}
		this.tokenCount--;
		const url = location.href.split("#")[0] + (this.fragment && `#${this.fragment}`);
		try {
			history[this.addsEntry ? "pushState" : "replaceState"](null, "", url);
		} catch (error) {
			// A sandboxed frame may not change its URL.
			if (error.name !== "SecurityError")
				throw error;
		}
		this.addsEntry = false;
	}
}
