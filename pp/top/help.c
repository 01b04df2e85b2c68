#include "pp/top/help.h"

static const char *const lines[] = {
	" Enter, Esc     Go down and up: services, processes, functions, calls, lines",
	" Up, Down       Select a row; also j, k, PgUp, PgDn, Home and End",
	" Tab            Show the code by CPU time, waits, wakers or memory",
	" l              Show the source lines of the selected function",
	" f              Show the findings for this time, and all warnings",
	" /              Search: show only the rows that contain a text",
	" <, >, r        Sort by the previous or next column; reverse the order",
	" Left, Right    Go back or forward by one step; [ and ] go ten steps",
	" +, -           Make the step, the time on screen, longer or shorter",
	" g, n           Go to a time, such as 03:10 or -15m; go to now",
	" Space, p       Pause or resume",
	" q              Quit",
	"",
	"CPUS is CPU time per second. These columns are the mean number of threads that",
	"waited for a CPU (RUNQ), their CPU limit (QUOTA), I/O (DISK), memory reclaim",
	"(RECLM), a lock (LOCK), a socket (NET), a pipe, a child or a timer (SLEEP).",
	"MEMORY is anonymous memory and swap. HISTORY is CPU usage, one step per cell.",
	"SELF is a function's own part, and TOTAL includes its callees.",
};

void help_add_rows(size_t width, struct page *page)
{
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		page_add_text(page, (struct page_row){}, lines[i], width);
}

const char *help_get_key_summary(enum screen_kind screen)
{
	static const char *const summaries[] = {
		[SCREEN_SERVICES] = "? help  Enter processes  Left/Right time  f findings  / "
				    "search  <> sort  q quit",
		[SCREEN_PROCESSES] = "? help  Enter functions  Esc back  Left/Right time  / search "
				     " <> sort  q quit",
		[SCREEN_FUNCTIONS] = "? help  Enter calls  l lines  Tab measure  Esc back  "
				     "Left/Right time  q quit",
		[SCREEN_CALLS] = "? help  Enter open  l lines  Tab measure  Esc back  Left/Right "
				 "time  q quit",
		[SCREEN_LINES] =
			"? help  Tab measure  Esc back  Left/Right time  / search  <> sort  q quit",
		[SCREEN_FINDINGS] =
			"? help  Enter functions at that time  Esc back  Left/Right time  q quit",
		[SCREEN_HELP] = "Esc back  q quit  See also: man systop",
	};
	return summaries[screen];
}
