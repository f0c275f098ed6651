# Tests, linters and benchmarks; docs/testing.md describes them. Included by the Makefile.

SANITIZED := $(BUILD)/sanitized
# The pointer check takes NULL + 0 for a fault, and so too glibc's obstack macros.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize=pointer-overflow \
	-fno-sanitize-recover=all -fno-omit-frame-pointer
UNIT_SECONDS_MAX := 300
UNIT_SOURCES := $(wildcard selftests/unit/test_*.c)
UNIT_TESTS := $(UNIT_SOURCES:selftests/unit/%.c=$(BUILD)/selftests/%)
UNIT_HELPERS := $(filter-out $(UNIT_SOURCES),$(wildcard selftests/unit/*.c))

# A test links against an archive of everything, so it gets only the objects that it calls.
UNIT_OBJECTS := $(UNIT_HELPERS:%.c=$(SANITIZED)/%.o) \
	$(patsubst $(BUILD)/%,$(SANITIZED)/%,$(filter-out %/main.o,$(SHARED_OBJECTS) $(PROGRAM_OBJECTS)))
# Unit tests and fuzz targets share these objects. Unlike gcc, clang 19 does not define the macro.
COMPILE_SANITIZED = $(CLANG) $(HOST_FLAGS) $(SANITIZERS) -fsanitize=fuzzer-no-link \
	-D__SANITIZE_ADDRESS__ -ffunction-sections -fdata-sections $(CPPFLAGS) -O1 -g1
LINK_SANITIZED = $(CLANG) $(SANITIZERS) -Wl,--as-needed,--gc-sections $(LDFLAGS)

$(SANITIZED)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE_SANITIZED) $(WARNINGS) -Wno-missing-field-initializers -MD -MP -c -o $@ $<

$(SANITIZED)/llhttp/%.o: $(LLHTTP_SOURCES)/%.c Makefile
	@mkdir -p $(@D)
	$(COMPILE_SANITIZED) $(LLHTTP_FLAGS) -c -o $@ $<

$(filter $(SANITIZED)/loader/%,$(UNIT_OBJECTS)): | $(SKELETONS)

$(SANITIZED)/everything.a: $(UNIT_OBJECTS)

$(SANITIZED)/%.a:
	@rm -f $@
	@$(AR) rcsPT $@ $^

$(UNIT_TESTS): $(BUILD)/selftests/%: $(SANITIZED)/selftests/unit/%.o $(SANITIZED)/everything.a
	@mkdir -p $(@D)
	$(LINK_SANITIZED) -o $@ $^ -lcmocka $(LIBS)

# `make unit-glob` builds and runs selftests/unit/test_glob.c; `make unit` does so for all.
.PHONY: unit
unit: $(UNIT_SOURCES:selftests/unit/test_%.c=unit-%)

unit-%: $(BUILD)/selftests/test_%
	@timeout $(UNIT_SECONDS_MAX) $< 2>&1

-include $(UNIT_OBJECTS:.o=.d) $(UNIT_SOURCES:%.c=$(SANITIZED)/%.d)

FUZZ_SOURCES := $(wildcard selftests/fuzz/fuzz_*.c)
FUZZ_HELPERS := $(filter-out $(FUZZ_SOURCES),$(wildcard selftests/fuzz/*.c))
TARGETS := $(FUZZ_SOURCES:selftests/fuzz/fuzz_%.c=%)

$(SANITIZED)/fuzz-helpers.a: $(FUZZ_HELPERS:%.c=$(SANITIZED)/%.o)

$(BUILD)/selftests/fuzz_%: $(SANITIZED)/selftests/fuzz/fuzz_%.o $(SANITIZED)/fuzz-helpers.a \
		$(SANITIZED)/everything.a
	@mkdir -p $(@D)
	$(LINK_SANITIZED) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(filter %.a,$^) -lcmocka $(LIBS)

# Nothing calls a request handler by name, so no archive would supply it.
$(BUILD)/selftests/fuzz_control: \
	$(patsubst %.c,$(SANITIZED)/%.o,$(filter-out %/main.c,$(wildcard controller/*.c))) | all

# `make fuzz TARGETS="glob dns" SECONDS=60` runs each for that long; `make fuzz-seeded` as CI does.
.PHONY: fuzz fuzz-seeded
fuzz: $(TARGETS:%=fuzz-timed-%)
fuzz-seeded: $(TARGETS:%=fuzz-seeded-%)

fuzz-timed-%: $(BUILD)/selftests/fuzz_%
	@selftests/as-root selftests/fuzz/run $< --seconds $(SECONDS)

fuzz-seeded-%: $(BUILD)/selftests/fuzz_%
	@selftests/as-root selftests/fuzz/run $<

-include $(patsubst %.c,$(SANITIZED)/%.d,$(FUZZ_SOURCES) $(FUZZ_HELPERS))

PROBE_OBJECTS := $(call objects,selftests/probe)

$(BUILD)/selftests/bin/probe: $(PROBE_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -luring -pthread

.PHONY: e2e-programs
e2e-programs: all $(BUILD)/selftests/bin/probe

-include $(PROBE_OBJECTS:.o=.d)

.PHONY: test
test:
	selftests/as-root selftests/run-suites --no-lint

NPM_TEST_PACKAGES := @openai/codex @anthropic-ai/claude-code opencode-ai \
	@modelcontextprotocol/sdk @modelcontextprotocol/server-everything

.PHONY: test-agents
test-agents: e2e-programs
	npm install --prefix $(BUILD)/npm $(NPM_TEST_PACKAGES)
	selftests/as-root selftests/e2e/run -q selftests/e2e/test_agents.py

# `make lint FILES="common/text.c scripts/demo"` checks only those files.
scripts_for = $(shell grep -rlIE '^.!.*$(1)$$' .ci scripts selftests --exclude='*.py')
FILES = $(C_FILES) $(shell find selftests -name '*.py') $(PYTHON_SCRIPTS) $(SHELL_SCRIPTS)
PYTHON_SCRIPTS = $(call scripts_for,python3)
SHELL_SCRIPTS = $(call scripts_for,sh)
lint_with = $(if $(filter $(2),$(FILES)),$(1) $(filter $(2),$(FILES)))

.PHONY: lint lint-style
lint: $(SKELETONS)
	@$(MAKE) --no-print-directory lint-style $(addsuffix .tidy,$(filter %.c,$(FILES)))

lint-style:
	@$(call lint_with,$(CLANG_FORMAT) --dry-run --Werror,%.c %.h)
	@$(call lint_with,/usr/bin/python3 -m flake8,%.py $(PYTHON_SCRIPTS))
	@$(call lint_with,shellcheck,$(SHELL_SCRIPTS))

%.c.tidy: %.c
	@$(CLANG_TIDY) --quiet $< -- -fno-caret-diagnostics \
		$(if $(filter %.bpf.c,$<),$(BPF_FLAGS),$(HOST_FLAGS))

$(BUILD)/selftests/bin/decide: $(BUILD)/selftests/bench/decide.o $(BUILD)/libosbpf.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBS)

# `make bench PARTS="network control"` measures only those.
.PHONY: bench
bench:
	@scripts/install-deps bench >&2
	@$(MAKE) -s e2e-programs $(BUILD)/selftests/bin/decide
	@selftests/as-root env PYTHONPATH=selftests /usr/bin/python3 -m bench $(PARTS)

SECONDS := 600

.PHONY: soak
soak: e2e-programs
	selftests/as-root env PYTHONPATH=selftests /usr/bin/python3 -m bench.soak $(SECONDS)

-include $(BUILD)/selftests/bench/decide.d
