#include "libpp/explain/finding.h"

void finding_free(struct finding *finding)
{
	array_free(&finding->path.frames);
	array_free(&finding->holder_path.frames);
}

void explanation_free(struct explanation *explanation)
{
	array_for_each(finding, &explanation->findings)
		finding_free(finding);
	array_free(&explanation->findings);
	array_free(&explanation->notes);
	pool_free(&explanation->strings);
}
