# Bash completion for latchfs, latchd and latchctl. The words come from each program's --help.
# shellcheck shell=bash

# _latchfs_offer WORD CHOICE...
_latchfs_offer() {
  local word=$1 choice
  shift
  for choice; do
    [[ $choice != "$word"* ]] || COMPREPLY+=("$choice")
  done
  [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
}

# _latchfs_offer_from_help PROGRAM WORD SED_PATTERN [BEFORE]: the pattern's last group is a choice.
_latchfs_offer_from_help() {
  local -a choices
  mapfile -t choices < <("$1" --help 2>/dev/null | sed -nE "s/^  $3.*/\\2/p")
  _latchfs_offer "$2" "${choices[@]/#/${4-}}"
}

# Bash starts a new word at each = and :, so what it has of a list of options may start in mid-value.
_latchfs_mount_option() {
  local program=$1 word=$2 list=$3
  local option=${list##*,} before=${word%"${word##*,}"}
  local -a choices
  if [[ $option != *=* ]]; then
    _latchfs_offer_from_help "$program" "$word" '(-o )([a-z_]+=?)' "$before"
  elif [[ $option =~ ^([a-z_]+)= ]]; then
    IFS='|' read -ra choices < <("$program" --help | sed -nE "s/^  -o ${BASH_REMATCH[1]}=([a-z|]+) .*/\\1/p")
    _latchfs_offer "$word" "${choices[@]}"
  fi
}

_latchctl_has_command() {
  local word commands
  commands=$("$1" --help 2>/dev/null | sed -nE 's/^  ([a-z]+).*/\1/p')
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $'\n'$commands$'\n' != *$'\n'"$word"$'\n'* ]] || return 0
  done
  return 1
}

# With no choice offered, bash completes file names.
_latchfs() {
  local program=$1 word=$2 previous=$3 typed=${COMP_LINE:0:COMP_POINT}
  COMPREPLY=()
  if [[ ${program##*/} == latchfs && $typed =~ \ -o\ +([^ ]*)$ ]]; then
    _latchfs_mount_option "$program" "$word" "${BASH_REMATCH[1]}"
  elif [[ $word == -* ]]; then
    _latchfs_offer_from_help "$program" "$word" ' *(-[A-Za-z], )?(--[a-z-]+)'
  elif [[ $previous == --log-level ]]; then
    _latchfs_offer "$word" error warning info debug
  elif [[ ${program##*/} == latchctl && $previous != @(--server|--*file|=|:) ]] && ! _latchctl_has_command "$program"; then
    _latchfs_offer_from_help "$program" "$word" '()([a-z]+)'
  fi
  return 0
}

complete -o default -F _latchfs latchfs latchd latchctl
