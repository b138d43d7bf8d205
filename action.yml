name: ramjob
description: Install ramjob, keep what it measures between runs, and compare a pull request with its base branch. Put `ramjob run --` in front of your build command.

# Inputs reach the shell only through `env`, so that they are never read as code. The scripts keep to what
# macOS has, which is bash 3.2 and BSD's tools. On Windows they run in Git Bash. The longer ones are in .github/action.
inputs:
  phase:
    description: "`setup` before the build. A second use with `save` also keeps a failed job's measurements, and a baseline for pull requests."
    default: setup
  wheel:
    description: A ramjob wheel to install, in place of the released binary.
    default: ""
  repository:
    description: The URL of the repository, or of a mirror, that has ramjob's releases. The default is where the action came from.
    default: ""
  from-source:
    description: Build the action's own source with cargo, even where there is a released binary.
    default: "false"
  shims:
    description: Put the shims in PATH for later steps. Set it to `false` if they use `ramjob run`, which is the better way in.
    default: "true"
  cache:
    description: Keep the measurements in GitHub's cache. Set it to `false` if the workflow keeps a profile itself.
    default: "true"
  cache-key:
    description: Names the cached profile. Give each entry of a matrix its own, in both phases.
    default: ${{ github.job }}
  compare:
    description: Compare a pull request's build with the last one of its base branch, in the job's summary.
    default: "true"

outputs:
  origin:
    description: Where the binary came from, which is `release`, `source` or `wheel`.
    value: ${{ steps.install.outputs.origin }}
  profile:
    description: The path of the profile, which exists once one has been restored or saved.
    value: ${{ steps.names.outputs.profile }}
  baseline:
    description: The path of the base branch's profile, which exists in a pull request once that branch has saved one.
    value: ${{ steps.names.outputs.baseline }}

runs:
  using: composite
  steps:
    - name: Name the files and caches
      id: names
      shell: bash
      env:
        PHASE: ${{ inputs.phase }}
        CACHE: ${{ inputs.cache }}
        CACHE_KEY: ${{ inputs.cache-key }}
        COMPARE: ${{ inputs.compare }}
        FROM_SOURCE: ${{ inputs.from-source }}
        SHIMS: ${{ inputs.shims }}
      run: |
        # shellcheck source=/dev/null
        . "${GITHUB_ACTION_PATH//\\//}/.github/action/common.sh"
        for input in "cache=$CACHE" "compare=$COMPARE" "from-source=$FROM_SOURCE" "shims=$SHIMS"; do
          case ${input#*=} in
            true | false) ;;
            *) refuse "the input '${input%%=*}' must be 'true' or 'false'" ;;
          esac
        done
        case $PHASE in
          setup) ;;
          save) command -v ramjob >/dev/null || refuse "phase 'save' needs an earlier step with phase 'setup'" ;;
          *) refuse "the input 'phase' must be 'setup' or 'save'" ;;
        esac
        # A branch's build saves a baseline, and a pull request's build reads the one of its base branch.
        case $CACHE:$COMPARE:${GITHUB_BASE_REF:+pull}:${GITHUB_REF_TYPE:-} in
          true:true:pull:*) role=compares ;;
          true:true::branch) role=saves ;;
          *) role=none ;;
        esac
        digest() { checksum | cut -c 1-20; }
        histories=ramjob-history-$(printf %s "$CACHE_KEY" | digest)-
        profiles=ramjob-profile-$(printf %s "$CACHE_KEY" | digest)-
        baselines=ramjob-baseline-$(printf '%s\n' "$CACHE_KEY" "${GITHUB_BASE_REF:-${GITHUB_REF_NAME:-}}" | digest)-
        # A cache entry is never replaced, so each save has a key of its own, and the newest is restored.
        unique=$GITHUB_RUN_ID-$(date +%s)-$RANDOM$RANDOM
        mkdir -p "$RUNNER_TEMP/ramjob"
        {
          echo "root=$RUNNER_TEMP/ramjob/install"
          echo "profile=$RUNNER_TEMP/ramjob/profile.json"
          echo "profile-prefix=$profiles"
          echo "profile-key=$profiles$unique"
          echo "role=$role"
          echo "baseline=$RUNNER_TEMP/ramjob/base-branch.jsonl"
          echo "baseline-prefix=$baselines"
          echo "baseline-key=$baselines$unique"
        } >>"$GITHUB_OUTPUT"

        # A composite action cannot run a command when the job ends, but actions/cache can save a folder then. So the
        # history itself is cached, unless the runner has one of its own, which a restore would overwrite.
        if [ "$RUNNER_OS" = Windows ]; then states=${LOCALAPPDATA:-}; else states=${XDG_STATE_HOME:-$HOME/.local/state}; fi
        history=${RAMJOB_STATE_DIR:-$states/ramjob}/history
        if [ "$PHASE:$CACHE" = setup:true ] && [ ! -e "$history" ] && (umask 077 && mkdir -p "$history"); then
          echo "history-prefix=$histories" >>"$GITHUB_OUTPUT"
          # Inside another composite action, the step at the job's end sees variables, but no outputs or inputs.
          printf '%s\n' "SETUP_RAMJOB_HISTORY=$history" "SETUP_RAMJOB_HISTORY_KEY=$histories$unique" >>"$GITHUB_ENV"
        fi

    - name: Download the released binary
      id: download
      if: inputs.phase == 'setup' && inputs.wheel == ''
      shell: bash
      env:
        REPOSITORY: ${{ inputs.repository }}
        FROM_SOURCE: ${{ inputs.from-source }}
        ROOT: ${{ steps.names.outputs.root }}
      run: bash "${GITHUB_ACTION_PATH//\\//}/.github/action/download"

    - name: Restore a binary that was built before
      id: built
      if: steps.download.outputs.cache-key != ''
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.names.outputs.root }}
        key: ${{ steps.download.outputs.cache-key }}

    - name: Build from source
      if: steps.download.outputs.cache-key != '' && steps.built.outputs.cache-hit != 'true'
      shell: bash
      env:
        ROOT: ${{ steps.names.outputs.root }}
      run: bash "${GITHUB_ACTION_PATH//\\//}/.github/action/build"

    - name: Save the binary
      if: steps.download.outputs.cache-key != '' && steps.built.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.names.outputs.root }}
        key: ${{ steps.download.outputs.cache-key }}

    - name: Restore the history, and save it when the job has passed
      if: steps.names.outputs.history-prefix != ''
      uses: actions/cache@v6
      with:
        path: ${{ env.SETUP_RAMJOB_HISTORY }}
        key: ${{ env.SETUP_RAMJOB_HISTORY_KEY }}
        restore-keys: ${{ steps.names.outputs.history-prefix }}

    - name: Restore the profile
      if: inputs.phase == 'setup' && inputs.cache == 'true'
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.names.outputs.profile }}
        key: ${{ steps.names.outputs.profile-key }}
        restore-keys: ${{ steps.names.outputs.profile-prefix }}

    - name: Install ramjob and set the environment
      id: install
      if: inputs.phase == 'setup'
      shell: bash
      env:
        WHEEL: ${{ inputs.wheel }}
        ORIGIN: ${{ steps.download.outputs.origin }}
        SHIMS: ${{ inputs.shims }}
        ROOT: ${{ steps.names.outputs.root }}
        PROFILE: ${{ steps.names.outputs.profile }}
      run: |
        if [ -n "$WHEEL" ]; then
          if [ "$RUNNER_OS" = Windows ]; then python=python; else python=python3; fi
          "$python" -m pip install --quiet --no-index --upgrade --target "$ROOT" -- "$WHEEL"
          ORIGIN=wheel
        fi
        echo "origin=${ORIGIN:-source}" >>"$GITHUB_OUTPUT"
        echo "$ROOT/bin" >>"$GITHUB_PATH"
        # A profile that is older than the restored history would replace newer measurements.
        is_outdated() { [ -n "${SETUP_RAMJOB_HISTORY:-}" ] && [ -n "$(find "$SETUP_RAMJOB_HISTORY" -type f -newer "$PROFILE")" ]; }
        if [ -e "$PROFILE" ] && ! is_outdated && ! "$ROOT/bin/ramjob" profile import "$PROFILE"; then
          echo "::warning::ramjob: the cached profile cannot be read, so this build starts without one"
        fi
        if [ "$SHIMS" = true ]; then
          "$ROOT/bin/ramjob" env --github
          : >"$RUNNER_TEMP/ramjob/has-shims"
        fi

    - name: Restore the base branch's profile
      if: inputs.phase == 'setup' && steps.names.outputs.role == 'compares'
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.names.outputs.baseline }}
        key: ${{ steps.names.outputs.baseline-key }}
        restore-keys: ${{ steps.names.outputs.baseline-prefix }}

    - name: Make it the baseline
      if: inputs.phase == 'setup' && steps.names.outputs.role == 'compares'
      shell: bash
      env:
        BASELINE: ${{ steps.names.outputs.baseline }}
      run: |
        if [ -n "${RAMJOB_AGAINST:-}" ]; then
          echo "ramjob: RAMJOB_AGAINST is set, so it is the baseline"
        elif [ ! -e "$BASELINE" ]; then
          echo "::notice::ramjob: the base branch has no cached profile to compare with; run this job on pushes to it too, with a step of phase 'save'"
        elif ramjob profile show "$BASELINE" >/dev/null; then
          echo "RAMJOB_AGAINST=$BASELINE" >>"$GITHUB_ENV"
        else
          echo "::warning::ramjob: the base branch's cached profile cannot be read, so nothing is compared with it"
        fi

    - name: Compare the last build under the shims
      if: inputs.phase == 'save' && steps.names.outputs.role == 'compares'
      shell: bash
      run: |
        # `ramjob run` compares its own build. The shims leave that to `ramjob report`.
        if [ -n "${RAMJOB_AGAINST:-}" ] && [ -e "$RUNNER_TEMP/ramjob/has-shims" ]; then
          ramjob report || echo "::warning::ramjob: no build was compared with the base branch"
        fi

    - name: Export the profile
      if: inputs.phase == 'save'
      shell: bash
      env:
        PROFILE: ${{ steps.names.outputs.profile }}
        BASELINE: ${{ steps.names.outputs.baseline }}
        ROLE: ${{ steps.names.outputs.role }}
      run: |
        ramjob profile export --output "$PROFILE"
        [ "$ROLE" != saves ] || cp "$PROFILE" "$BASELINE"

    - name: Save the profile
      if: inputs.phase == 'save' && inputs.cache == 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.names.outputs.profile }}
        key: ${{ steps.names.outputs.profile-key }}

    - name: Save it as the branch's baseline
      if: inputs.phase == 'save' && steps.names.outputs.role == 'saves'
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.names.outputs.baseline }}
        key: ${{ steps.names.outputs.baseline-key }}
