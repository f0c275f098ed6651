# build/ mirrors the installed layout, so the programs find each other the same way in both.

VERSION := 0.1.0
PREFIX ?= /usr/local
BUILD ?= build
CLANG ?= clang-19
CLANG_FORMAT ?= clang-format-19
CLANG_TIDY ?= clang-tidy-19
BPFTOOL ?= /usr/sbin/bpftool

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wvla -Wundef -Wwrite-strings
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection -D_FORTIFY_SOURCE=2
LLHTTP_SOURCES := /usr/share/llhttp
# Without this, llhttp 8 takes any byte for the LF after a CR, and any two for the end of a chunk.
LLHTTP_FLAGS := -DLLHTTP_STRICT_MODE=1
HOST_FLAGS := -std=gnu11 -D_GNU_SOURCE -DOSBPF_VERSION='"$(VERSION)"' -I. -isystem $(BUILD) \
	-isystem /usr/share/include/llhttp
BPF_ARCH ?= $(subst aarch64,arm64,$(subst x86_64,x86,$(shell uname -m)))
BPF_FLAGS := -std=gnu11 -target bpf -mcpu=v3 -D__TARGET_ARCH_$(BPF_ARCH) -I. \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch)
COMPILE = $(CC) $(HOST_FLAGS) $(HARDENING) -ffunction-sections -fdata-sections $(CPPFLAGS) $(CFLAGS)
PIE := -pie
LINK = $(CC) $(CFLAGS) $(PIE) -Wl,--as-needed,--gc-sections,-z,relro,-z,now $(LDFLAGS)

# --as-needed leaves each program with only the libraries that it calls.
LIBS := -lyaml -lmd -ljansson -lbpf -lseccomp -lcap -levent_core -luring -lssl -lcrypto \
	-lnghttp2 -lcares -lldns -lresolv -lpcre2-8 -lz -pthread

objects = $(patsubst %.c,$(BUILD)/%.o,$(wildcard $(addsuffix /*.c,$(1))))

LIBEXEC := $(BUILD)/libexec/osbpf
PROGRAMS := $(BUILD)/bin/osbpf $(addprefix $(LIBEXEC)/osbpf-,controller proxy monitor slurm)
SKELETONS := $(patsubst %.bpf.c,$(BUILD)/%.skel.h,$(wildcard bpf/*.bpf.c))
LLHTTP_OBJECTS := $(addprefix $(BUILD)/llhttp/,api.o http.o llhttp.o)
SHARED_OBJECTS := $(call objects,common policy-compiler loader controller/audit) $(LLHTTP_OBJECTS)
PROGRAM_OBJECTS := $(call objects,tools controller controller/proxy loader/monitor tools/slurm)

.PHONY: all clean format
.DELETE_ON_ERROR:
.SECONDARY:

all: $(PROGRAMS)

$(BUILD)/bin/osbpf: $(call objects,tools)
$(LIBEXEC)/osbpf-controller: $(call objects,controller)
$(LIBEXEC)/osbpf-proxy: $(call objects,controller/proxy)
$(LIBEXEC)/osbpf-monitor: $(call objects,loader/monitor)

# The command and the monitor start once for every `run`, and mapping a library takes longer than
# all else that they do with it.
$(BUILD)/bin/osbpf: private LIBS := -l:libyaml.a -l:libmd.a -l:libpcre2-8.a -l:libjansson.a
# The monitor is root in its caller's mount namespace, and so must never load a library there.
$(LIBEXEC)/osbpf-monitor: private LIBS := -ljansson -lmd
$(LIBEXEC)/osbpf-monitor: private PIE := -static-pie

$(PROGRAMS): $(BUILD)/libosbpf.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $(filter %.o,$^) $(BUILD)/libosbpf.a $(LIBS)

$(BUILD)/libosbpf.a: $(SHARED_OBJECTS)
	@rm -f $@
	$(AR) rcsP $@ $^

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(WARNINGS) -MD -MP -c -o $@ $<

$(BUILD)/llhttp/%.o: $(LLHTTP_SOURCES)/%.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) $(LLHTTP_FLAGS) -c -o $@ $<

$(call objects,loader): | $(SKELETONS)

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -O2 -g -Wall -Wextra -Wno-unused-parameter -Werror -MMD -MP -c -o $@ $<

$(BUILD)/bpf/%.skel.h: $(BUILD)/bpf/%.bpf.o
	$(BPFTOOL) gen object $(@:.skel.h=.linked.o) $<
	$(BPFTOOL) gen skeleton $(@:.skel.h=.linked.o) name osbpf_$* > $@

C_FILES = $(shell find bpf common controller loader policy-compiler selftests tools -name '*.[ch]')

format:
	$(CLANG_FORMAT) -i $(C_FILES)

clean:
	rm -rf $(BUILD)

include tools/slurm/slurm.mk packaging/install.mk selftests/tests.mk
-include $(patsubst %.o,%.d,$(SHARED_OBJECTS) $(PROGRAM_OBJECTS)) $(SKELETONS:.skel.h=.bpf.d)
