name: ramjob
description: Install ramjob, keep what it measures between runs, and compare a pull request with its base branch. Put `ramjob run --` in front of your build command.

# Inputs reach the shell only through `env`, so that they are never read as code. The scripts keep to what
# macOS has, which is bash 3.2 and BSD's tools. On Windows they run in Git Bash.
inputs:
  phase:
    description: "`setup` before the build, and `save` after it, to cache the measurements."
    default: setup
  wheel:
    description: A ramjob wheel to install. Without one, cargo builds the action's own source.
    default: ""
  shims:
    description: Put the shims in PATH for later steps. Set it to `false` if they use `ramjob run`, which is the better way in.
    default: "true"
  cache-key:
    description: Names the cached profile. Give each entry of a matrix its own, in both phases.
    default: ${{ github.job }}
  compare:
    description: Compare a pull request's build with the last one of its base branch, in the job's summary.
    default: "true"

outputs:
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
        CACHE_KEY: ${{ inputs.cache-key }}
        COMPARE: ${{ inputs.compare }}
      run: |
        refuse() { echo "::error::ramjob: $1"; exit 1; }
        case $PHASE in
          setup) ;;
          save) command -v ramjob >/dev/null || refuse "phase 'save' needs an earlier step with phase 'setup'" ;;
          *) refuse "the input 'phase' must be 'setup' or 'save'" ;;
        esac
        # A branch's build saves a baseline, and a pull request's build reads the one of its base branch.
        case $COMPARE:${GITHUB_BASE_REF:+pull}:${GITHUB_REF_TYPE:-} in
          true:pull:*) role=compares ;;
          true::branch) role=saves ;;
          true:* | false:*) role=none ;;
          *) refuse "the input 'compare' must be 'true' or 'false'" ;;
        esac
        if command -v sha256sum >/dev/null; then sha256=(sha256sum); else sha256=(shasum -a 256); fi
        digest() { "${sha256[@]}" | cut -c 1-20; }
        c_library() { [ "$RUNNER_OS" != Linux ] || ldd --version; }
        sources=$(cd "$GITHUB_ACTION_PATH" &&
          { find Cargo.* shim jobserver-broker cmake -type f -print0 | sort -z | xargs -0 "${sha256[@]}"; c_library; } | digest)
        profiles=ramjob-profile-$(printf %s "$CACHE_KEY" | digest)-
        baselines=ramjob-baseline-$(printf '%s\n' "$CACHE_KEY" "${GITHUB_BASE_REF:-${GITHUB_REF_NAME:-}}" | digest)-
        # A cache entry is never replaced, so each save has a key of its own, and the newest is restored.
        unique=$GITHUB_RUN_ID-$(date +%s)-$RANDOM$RANDOM
        mkdir -p "$RUNNER_TEMP/ramjob"
        {
          echo "root=$RUNNER_TEMP/ramjob/install"
          echo "binary-key=ramjob-binary-$RUNNER_OS-$RUNNER_ARCH-$sources"
          echo "profile=$RUNNER_TEMP/ramjob/profile.json"
          echo "profile-prefix=$profiles"
          echo "profile-key=$profiles$unique"
          echo "role=$role"
          echo "baseline=$RUNNER_TEMP/ramjob/base-branch.jsonl"
          echo "baseline-prefix=$baselines"
          echo "baseline-key=$baselines$unique"
        } >>"$GITHUB_OUTPUT"

    - name: Restore the binary
      if: inputs.phase == 'setup' && inputs.wheel == ''
      uses: actions/cache@v4
      with:
        path: ${{ steps.names.outputs.root }}
        key: ${{ steps.names.outputs.binary-key }}

    - name: Restore the profile
      if: inputs.phase == 'setup'
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.names.outputs.profile }}
        key: ${{ steps.names.outputs.profile-key }}
        restore-keys: ${{ steps.names.outputs.profile-prefix }}

    - name: Install ramjob and set the environment
      if: inputs.phase == 'setup'
      shell: bash
      env:
        WHEEL: ${{ inputs.wheel }}
        SHIMS: ${{ inputs.shims }}
        ROOT: ${{ steps.names.outputs.root }}
        PROFILE: ${{ steps.names.outputs.profile }}
      run: |
        if [ -n "$WHEEL" ]; then
          if [ "$RUNNER_OS" = Windows ]; then python=python; else python=python3; fi
          "$python" -m pip install --quiet --no-index --upgrade --target "$ROOT" -- "$WHEEL"
        elif [ ! -x "$ROOT/bin/ramjob" ]; then
          command -v cargo >/dev/null || { echo "::error::ramjob: install Rust first, or set the input 'wheel'"; exit 1; }
          # Git Bash puts a `link` of its own ahead of MSVC's, which is beside cl.
          if [ "$RUNNER_OS" = Windows ] && cl=$(command -v cl); then linker=${cl%/*}:; else linker=; fi
          PATH=$linker$PATH cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$ROOT"
        fi
        echo "$ROOT/bin" >>"$GITHUB_PATH"
        if [ -e "$PROFILE" ] && ! "$ROOT/bin/ramjob" profile import "$PROFILE"; then
          echo "::warning::ramjob: the cached profile cannot be read, so this build starts without one"
        fi
        case $SHIMS in
          true) "$ROOT/bin/ramjob" env --github; : >"$RUNNER_TEMP/ramjob/has-shims" ;;
          false) ;;
          *) echo "::error::ramjob: the input 'shims' must be 'true' or 'false'"; exit 1 ;;
        esac

    - name: Restore the base branch's profile
      if: inputs.phase == 'setup' && steps.names.outputs.role == 'compares'
      uses: actions/cache/restore@v4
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
          echo "::notice::ramjob: the base branch has no cached profile to compare with; run this job on pushes to it too"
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
      if: inputs.phase == 'save'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.names.outputs.profile }}
        key: ${{ steps.names.outputs.profile-key }}

    - name: Save it as the branch's baseline
      if: inputs.phase == 'save' && steps.names.outputs.role == 'saves'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.names.outputs.baseline }}
        key: ${{ steps.names.outputs.baseline-key }}
