name: ramjob
description: Install ramjob, and keep what it measures between runs. Put `ramjob run --` in front of your build command.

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

outputs:
  profile:
    description: The path of the profile, which exists once one has been restored or saved.
    value: ${{ steps.names.outputs.profile }}

runs:
  using: composite
  steps:
    - name: Name the files and caches
      id: names
      shell: bash
      env:
        PHASE: ${{ inputs.phase }}
        CACHE_KEY: ${{ inputs.cache-key }}
      run: |
        refuse() { echo "::error::ramjob: $1"; exit 1; }
        case $PHASE in
          setup) ;;
          save) command -v ramjob >/dev/null || refuse "phase 'save' needs an earlier step with phase 'setup'" ;;
          *) refuse "the input 'phase' must be 'setup' or 'save'" ;;
        esac
        if command -v sha256sum >/dev/null; then sha256=(sha256sum); else sha256=(shasum -a 256); fi
        digest() { "${sha256[@]}" | cut -c 1-20; }
        c_library() { [ "$RUNNER_OS" != Linux ] || ldd --version; }
        sources=$(cd "$GITHUB_ACTION_PATH" &&
          { find Cargo.* shim jobserver-broker cmake -type f -print0 | sort -z | xargs -0 "${sha256[@]}"; c_library; } | digest)
        profiles=ramjob-profile-$(printf %s "$CACHE_KEY" | digest)-
        mkdir -p "$RUNNER_TEMP/ramjob"
        {
          echo "root=$RUNNER_TEMP/ramjob/install"
          echo "binary-key=ramjob-binary-$RUNNER_OS-$RUNNER_ARCH-$sources"
          echo "profile=$RUNNER_TEMP/ramjob/profile.json"
          echo "profile-prefix=$profiles"
          # A cache entry is never replaced, so each save has a key of its own, and the newest is restored.
          echo "profile-key=$profiles$GITHUB_RUN_ID-$(date +%s)-$RANDOM$RANDOM"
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
          true) "$ROOT/bin/ramjob" env --github ;;
          false) ;;
          *) echo "::error::ramjob: the input 'shims' must be 'true' or 'false'"; exit 1 ;;
        esac

    - name: Export the profile
      if: inputs.phase == 'save'
      shell: bash
      env:
        PROFILE: ${{ steps.names.outputs.profile }}
      run: ramjob profile export --output "$PROFILE"

    - name: Save the profile
      if: inputs.phase == 'save'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.names.outputs.profile }}
        key: ${{ steps.names.outputs.profile-key }}
