from fedsweep.orchestrator.files import replacing as replacing
