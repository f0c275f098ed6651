# osbpf-slurm and the SPANK plugin. Included by the Makefile.

SPANK_PLUGIN := $(LIBEXEC)/osbpf-spank.so

$(LIBEXEC)/osbpf-slurm: $(call objects,tools/slurm) \
	$(patsubst %,$(BUILD)/tools/%.o,client command denials policy_options) \
	$(filter $(BUILD)/tools/run%,$(call objects,tools))
# It runs inside sandboxes, under their LD_LIBRARY_PATH and file rules.
$(LIBEXEC)/osbpf-slurm: private LIBS := -l:libjansson.a -l:libmd.a

# Slurm itself has the functions that it calls.
$(SPANK_PLUGIN): tools/slurm/spank/plugin.c
	@mkdir -p $(@D) $(BUILD)/$(<D)
	$(COMPILE) $(WARNINGS) -fPIC -shared -Wl,-z,relro,-z,now $(LDFLAGS) -MD -MP -MF $(BUILD)/$(<:.c=.d) -o $@ $<

all: $(SPANK_PLUGIN)

-include $(BUILD)/tools/slurm/spank/plugin.d
