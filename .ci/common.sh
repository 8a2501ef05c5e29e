# shellcheck shell=bash
# Helpers for the scripts beside this file.

shout() {
  printf '\n%s\nWARNING: %s\n%s\n\n' "$rule" "$1" "$rule" >&2
}
rule=$(printf '!%.0s' {1..78})

# Asks apt only for what is missing, and fetches its lists once.
install_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if [[ -z ${apt_lists_fetched:-} ]]; then
    apt-get update -qq && apt_lists_fetched=yes
  fi
  DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}"
}
