# `make install`. Included by the Makefile.

ROOT = $(DESTDIR)$(PREFIX)
# Podman does not look below /usr/local, and ignores the annotation of a hook that it cannot find.
HOOKS_DIR ?= $(PREFIX:/usr/local=/usr)/share/containers/oci/hooks.d
MAN_PAGES := $(BUILD)/man/osbpf.1 $(BUILD)/man/osbpf-run.1 $(BUILD)/man/osbpf-attach.1 \
	$(BUILD)/man/osbpf-policy.5

$(BUILD)/man/osbpf.1: docs/commands.md
$(BUILD)/man/osbpf-run.1: docs/run.md
$(BUILD)/man/osbpf-attach.1: docs/attach.md
$(BUILD)/man/osbpf-policy.5: docs/policy.md

# Each is a page of the manual, whose title becomes the NAME section.
$(MAN_PAGES):
	@mkdir -p $(@D)
	sed -E '1s/^# (.*)/# NAME\n\n$(basename $(@F)) - \1\n\n# DESCRIPTION/; s/^##/#/' $^ | \
		lowdown -s -Tman --out-no-smarty -M title=$(basename $(@F)) \
		-M section=$(subst .,,$(suffix $@)) -M source="osbpf $(VERSION)" -M date=- -o $@

.PHONY: install
all: $(MAN_PAGES)

install: all
	install -D -t $(ROOT)/bin $(BUILD)/bin/osbpf
	install -D -t $(ROOT)/libexec/osbpf $(filter $(LIBEXEC)/%,$(PROGRAMS))
	install -D -m 644 -t $(ROOT)/libexec/osbpf $(SPANK_PLUGIN)
	install -D -m 644 -t $(ROOT)/share/man/man1 $(filter %.1,$(MAN_PAGES))
	install -D -m 644 -t $(ROOT)/share/man/man5 $(filter %.5,$(MAN_PAGES))
	install -D -m 644 -t $(ROOT)/share/doc/osbpf README.md docs/*.md
	install -D -m 644 packaging/completions/osbpf.bash $(ROOT)/share/bash-completion/completions/osbpf
	install -D -m 644 -t $(ROOT)/share/zsh/vendor-completions packaging/completions/_osbpf
	install -D -m 644 packaging/osbpf.sysusers $(ROOT)/lib/sysusers.d/osbpf.conf
	install -d $(ROOT)/lib/systemd/system $(ROOT)/share/osbpf
	sed 's|@PREFIX@|$(PREFIX)|' packaging/osbpf.service > $(ROOT)/lib/systemd/system/osbpf.service
	sed 's|@PREFIX@|$(PREFIX)|' packaging/oci-hook.json | \
		install -D -m 644 /dev/stdin $(DESTDIR)$(HOOKS_DIR)/osbpf.json
	cp -R --no-preserve=mode examples docs/policy.schema.json $(ROOT)/share/osbpf
	chmod -R u=rwX,go=rX $(ROOT)/share/osbpf $(ROOT)/lib/systemd/system/osbpf.service
