# Under `ramjob run --gpu`, make reads this before any makefile. It puts ramjob between make and each recipe's shell.
#
# SHELL stays as it is, since recipes may write it into files. The shell is given ramjob's script to run, and that is given
# the shell again, with the flags and the recipe. Names that begin with a dot are never exported.
.ramjob-step := $(dir $(lastword $(MAKEFILE_LIST)))gpu-step
MAKEFILE_LIST := $(filter-out $(lastword $(MAKEFILE_LIST)),$(MAKEFILE_LIST))
.ramjob-front = $(if $(filter sh bash dash zsh ksh ash,$(notdir $(SHELL))),$(.ramjob-step) $(SHELL))

# A makefile may set .SHELLFLAGS, so they can be changed only after it has been read. That is when make expands GPATH.
.ramjob-flags :=
.ramjob-hook = $(eval .ramjob-flags := $$(.SHELLFLAGS))$(eval override .SHELLFLAGS = $$(.ramjob-front) $$(.ramjob-flags))
GPATH = $(if $(.ramjob-flags),,$(.ramjob-hook))
unexport GPATH
