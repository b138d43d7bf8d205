# Under `ramjob run --gpu`, make reads this file before any makefile. The file puts ramjob between make and each
# recipe's shell.
#
# SHELL stays as it is, since recipes may write it into files. Instead .SHELLFLAGS makes the shell run ramjob's script,
# whose arguments are the shell, its real flags and the recipe. make never exports a name that begins with a dot.
.ramjob-wrapper := $(dir $(lastword $(MAKEFILE_LIST)))gpu-command
MAKEFILE_LIST := $(filter-out $(lastword $(MAKEFILE_LIST)),$(MAKEFILE_LIST))
.ramjob-front = $(if $(filter sh bash dash zsh ksh ash,$(notdir $(SHELL))),$(.ramjob-wrapper) $(SHELL))

# A makefile may set .SHELLFLAGS, so they can be changed only once all makefiles are read. make expands GPATH just then.
.ramjob-flags :=
.ramjob-hook = $(eval .ramjob-flags := $$(.SHELLFLAGS))$(eval override .SHELLFLAGS = $$(.ramjob-front) $$(.ramjob-flags))
GPATH = $(if $(.ramjob-flags),,$(.ramjob-hook))
unexport GPATH
