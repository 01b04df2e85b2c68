libpp_libpp_la_SOURCES += \
	libpp/explain/call_path.c libpp/explain/call_path.h \
	libpp/explain/causes.c libpp/explain/causes.h \
	libpp/explain/change_points.c libpp/explain/change_points.h \
	libpp/explain/command.c libpp/explain/command.h \
	libpp/explain/coverage.c libpp/explain/coverage.h \
	libpp/explain/cpu_finding.c libpp/explain/cpu_finding.h \
	libpp/explain/diagnosis.c libpp/explain/diagnosis.h \
	libpp/explain/explain.c libpp/explain/explain.h \
	libpp/explain/finding.c libpp/explain/finding.h \
	libpp/explain/garbage_collection.c libpp/explain/garbage_collection.h \
	libpp/explain/growth.c libpp/explain/growth.h \
	libpp/explain/incident.c libpp/explain/incident.h \
	libpp/explain/json.c libpp/explain/json.h \
	libpp/explain/memory_finding.c libpp/explain/memory_finding.h \
	libpp/explain/options.h \
	libpp/explain/page.c libpp/explain/page.h \
	libpp/explain/plan.c libpp/explain/plan.h \
	libpp/explain/processes.c libpp/explain/processes.h \
	libpp/explain/query.c libpp/explain/query.h \
	libpp/explain/recurrence.c libpp/explain/recurrence.h \
	libpp/explain/search.c libpp/explain/search.h \
	libpp/explain/selection.c libpp/explain/selection.h \
	libpp/explain/series.c libpp/explain/series.h \
	libpp/explain/shifts.c libpp/explain/shifts.h \
	libpp/explain/text.c libpp/explain/text.h \
	libpp/explain/wait_finding.c libpp/explain/wait_finding.h \
	libpp/explain/wakers.c libpp/explain/wakers.h
