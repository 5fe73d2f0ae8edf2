PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
HYBNB := $(BIN)/hybnb
SELECTION := -m "not slow"

.PHONY: demo test test-all lab export outputs reports constraints check-sync lint notebooks pytest

demo: $(VENV)/.base  ## Run the study on simulated data
	$(HYBNB) demo --out out/demo

test: check-sync lint pytest notebooks  ## The checks that CI runs; set HYBNB_DATA to include the real data

test-all: SELECTION :=
test-all: test  ## Also the slow ones: the demo, a cluster, whole studies

lab: $(VENV)/.lab  ## Open the notebooks
	$(BIN)/jupyter lab nbs/index.ipynb

export: $(VENV)/.dev  ## Rebuild hybnb/ from nbs/
	find hybnb \( -name '*.py' -o -name '*.nb[ic]' \) -delete
	$(BIN)/nbdev-export
	$(BIN)/nbdev-clean

outputs: export  ## Refresh the outputs that are saved in the notebooks
	$(BIN)/nbdev-test --save
	$(BIN)/nbdev-clean

ECOLI := data/probes/ecoli_60mers.tsv.gz
YEAST := data/probes/yeast_25mers.tsv.gz
MOUSE := data/probes/mouse_50mers.tsv.gz
METHYL := data/methylation
HM450 := --positions $(METHYL)/hm450_probes.hg19.bed.gz --repeats $(METHYL)/rmsk_Alu_L1.chr21_22.hg19.bed.gz --genes $(METHYL)/refGene.chr21_22.hg19.bed.gz --cpgs $(METHYL)/cpg_sites.chr21_22.hg19.bed.gz
EPIC := $(METHYL)/epic_only_probes_partial.chr18_21_22.hg19.bed.gz
COLON := $(METHYL)/epic_colon_GSE199057.chr18_21.betas.tsv.gz
H1 := --profile $(METHYL)/wgbs_H1_at_hm450_sites.chr21.betas.tsv.gz $(HM450) --validation $(METHYL)/wgbs_H1.chr21.hg19.bedGraph.gz
COMMA := ,
ONLY := %

reports: $(VENV)/.dev  ## Regenerate reports/ from the real data in HYBNB_DATA; ONLY="zipper% audit" picks some
	@test -d "$(HYBNB_DATA)" || { echo "Set HYBNB_DATA to the folder of real data; see docs/results.md."; exit 2; }
	mkdir -p out && ln -sfn "$(abspath $(HYBNB_DATA))" out/data
	$(call report,crosshyb,crosshyb --pairs data/crosshyb/ecoli_pairs.tsv.gz)
	$(call report,audit,audit --probes data/origin/probe_seqlist.fas --reference data/origin/GCF_000019425.1_ASM1942v1_genomic.fna.gz)
	$(call report,ppbe_ecoli,ppbe --probes $(ECOLI) --others $(YEAST) $(MOUSE) --reference data/origin/GCF_000019425.1_ASM1942v1_genomic.fna.gz)
	$(call report,ppbe_yeast,ppbe --probes $(YEAST) --others $(ECOLI) $(MOUSE) --reference data/origin/chrI.fa)
	$(call report,ppbe_mouse,ppbe --probes $(MOUSE) --others $(ECOLI) $(YEAST))
	$(call report,design_p450,design --reference data/sequences/arabidopsis_cyp_cds.fa.gz)
	gzip -dc out/data/sequences/yeast_cds.fa.gz | sed -n 's/^>//p' | sed -n 1,50p > out/yeast_50.txt
	$(call report,design_yeast,design --targets yeast_50.txt --reference data/sequences/yeast_cds.fa.gz)
	$(call report,correct,correct --probes ../data/transcript_probes.tsv --reference ../data/transcripts.fa --intensities ../data/signals.tsv)
	$(call report,zipper_u95,zipper --spikein data/spikein/u95_latin_square.tsv.gz)
	$(call report,zipper_u133,zipper --spikein data/spikein/u133_latin_square.tsv.gz)
	gzip -dc out/$(METHYL)/hm450_probes.hg19.bed.gz | grep -v '^chr[XY]' > out/autosomes.bed
	$(call report,methylation_genome,methylation --profile $(METHYL)/genomewide/hm450_mean_profile.betas.tsv.gz --positions autosomes.bed --cpgs autosomes.bed --repeats $(METHYL)/genomewide/Alu_L1_with_hm450_probe.approx.hg19.bed.gz --genes $(METHYL)/genomewide/refseq_gene_union.hg19.bed.gz)
	$(call report,methylation_brain,methylation --profile $(METHYL)/hm450_brain_GSE59685.chr22.betas.tsv.gz $(HM450) --evaluated 20)
	$(call report,methylation_colon,methylation --profile $(COLON) $(HM450) --positions $(EPIC) --evaluated 24)
	$(call report,methylation_epic,methylation --profile $(COLON) $(HM450) --validation $(COLON) --validation-positions $(EPIC) $(METHYL)/hm450_probes.hg19.bed.gz --evaluated 6 --compare hybnb$(COMMA)nearest$(COMMA)remp --windows "")
	$(call report,methylation_h1,methylation $(H1))
	$(call report,difficulty,difficulty --sequences data/motifs/tompa_sequences.fa.gz --sites data/motifs/tompa_sites.tsv.gz --scores ../data/tompa/scores.tsv data/motifs/one_tool_scores.tsv.gz)
	$(call report,sweep_length,sweep design --reference data/sequences/arabidopsis_cyp_cds.fa.gz --grid length=20$(COMMA)25$(COMMA)35$(COMMA)50$(COMMA)60$(COMMA)70$(COMMA)100$(COMMA)150)
	$(call report,sweep_window,sweep methylation $(H1) --compare hybnb$(COMMA)remp --windows "" --grid window=200$(COMMA)500$(COMMA)1000$(COMMA)2000)
	$(call report,benchmark,benchmark)

# Tables of probes and pairs repeat their source, so only the report and its figures are kept.
define report
	$(if $(filter $(ONLY),$(1)),(cd out && $(if $(filter sweep%,$(1)),rm -rf $(1) &&) $(HYBNB) $(2) --out $(1)) && rm -rf reports/$(1) && mkdir reports/$(1) && \
	(cd out/$(1) && tar cf - report.* metrics.json $(if $(filter sweep%,$(1)),summary.tsv */report.html)) | tar xf - -C reports/$(1))
endef

constraints:  ## Pin the development environment anew (needs uv)
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate setup.py -o constraints.txt

# Exports and cleans a copy, so a stale, edited or orphaned module shows as a difference.
check-sync: $(VENV)/.dev
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R pyproject.toml nbs hybnb "$$copy" && \
	(cd "$$copy" && find hybnb -name '*.py' -delete && $(BIN)/nbdev-export && $(BIN)/nbdev-clean) && \
	diff -rq -x __pycache__ hybnb "$$copy/hybnb" && diff -rq nbs "$$copy/nbs" || \
	{ echo "hybnb/ and nbs/ are out of step: run make export."; exit 1; }

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

notebooks: $(VENV)/.dev
	$(BIN)/nbdev-test

pytest: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(SELECTION)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hybnb needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: EXTRAS :=
$(VENV)/.dev: EXTRAS := [dev,peers,cluster]
$(VENV)/.lab: EXTRAS := [lab]
$(VENV)/.base $(VENV)/.dev $(VENV)/.lab: settings.ini setup.py constraints.txt | $(BIN)/python
	@echo "Installing hybnb$(EXTRAS) into $(VENV); this takes a minute or two."
	$(PIP) --editable ".$(EXTRAS)"
	@touch $@
