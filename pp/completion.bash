# Bash completion for sysprofd and its tools. The candidates are read from the output of the
# tool being completed, so they always match the installed version.
# shellcheck shell=bash

# Add each line of stdin, prefixed with $1, to COMPREPLY if the result starts with $2.
# The lines are not subject to shell expansion.
_sysprofd_add_matches() {
	local line
	while IFS= read -r line; do
		[[ -n $line && $1$line == "$2"* ]] && COMPREPLY+=("$1$line")
	done
}

# Print the shell-quoted session names of the store that the command line selects.
_sysprofd_list_sessions() {
	local i name store=()
	for ((i = 1; i < cword; i++)); do
		case ${words[i]} in
		--session-dir=*) store=(--session-dir "${words[i]#*=}") ;;
		--session-dir) store=(--session-dir "${words[i + 1]}") ;;
		-d) [[ $tool == *sysprofd ]] && store=(--session-dir "${words[i + 1]}") ;;
		archive:*) store=("archive:${words[i]#*:}") ;;
		esac
	done
	"${tool%"${tool##*/}"}sysreport" --sessions -n "${store[@]/#\~\//$HOME/}" 2>/dev/null |
		while read -r _ _ _ _ _ _ _ name; do printf '%q\n' "$name"; done
}

# Print the keywords that the tool accepts, parsed from its error message for the arguments $@,
# which contain an invalid value.
_sysprofd_list_keywords() {
	[[ $tool == *sysprofd ]] && return
	"$tool" "$@" 2>&1 | sed -nE '1s/.*; expected //; T; s/,? or |, /\n/g; p'
}

# Complete the argument $3 of option $1, whose placeholder in --help is $2. $4 is the prefix of
# the current word that precedes the argument.
_sysprofd_complete_argument() {
	local prefix=$4
	[[ $3 == *,* ]] && prefix+=${3%,*},
	case $1=$2 in
	--session=*) _sysprofd_add_matches "$prefix" "$cur" < <(_sysprofd_list_sessions) ;;
	*=*'|'*) _sysprofd_add_matches "$prefix" "$cur" <<<"${2//|/$'\n'}" ;;
	*=DIR*) _sysprofd_complete_path "$prefix" -d ;;
	*=FILE*) _sysprofd_complete_path "$prefix" -f ;;
	*=PID) _sysprofd_add_matches "$prefix" "$cur" < <(cd /proc && printf '%s\n' [0-9]*) ;;
	*=NAME | *=LIST | *=HOW) _sysprofd_add_matches "$prefix" "$cur" < <(_sysprofd_list_keywords "$1" '?' --help) ;;
	esac
}

# Complete a path that follows the prefix $1; $2 is -d or -f. Readline quotes the result.
_sysprofd_complete_path() {
	local start=$1 kind=${2#-f} cur=${cur#"$1"}
	_filedir ${kind:+"$kind"}
	COMPREPLY=("${COMPREPLY[@]/#/"$start"}")
}

_sysprofd_complete_specification() {
	local prefix=${cur%%:*}:
	[[ $cur == *,* ]] && prefix=${cur%,*},
	case $cur in
	session:* | session-exclude:*) _sysprofd_add_matches "$prefix" "$cur" < <(_sysprofd_list_sessions) ;;
	archive:*) _sysprofd_complete_path "$prefix" -d ;;
	*image:* | image-exclude:*) _sysprofd_complete_path "$prefix" -f ;;
	state:*) _sysprofd_add_matches "$prefix" "$cur" < <(_sysprofd_list_keywords 'state:?') ;;
	event:*) [[ " ${words[*]} " == *' --memory '* ]] &&
		_sysprofd_add_matches "$prefix" "$cur" < <(_sysprofd_list_keywords --memory 'event:?') ;;
	user:*) _sysprofd_add_matches "$prefix" "$cur" < <(compgen -u) ;;
	*/*) _sysprofd_complete_path "" -f ;;
	*) _sysprofd_add_matches "" "$cur" < <(sed -n '/^A specification/,$p' <<<"$help" | grep -oE '[a-z-]+:') ;;
	esac
}

_sysprofd() {
	local cur prev words cword i help options option
	_init_completion -n =: || return
	local tool=${words[0]/#\~\//$HOME/}
	for ((i = 1; i < COMP_CWORD; i++)); do
		if [[ $tool == *sysprofd && ${COMP_WORDS[i]} == -- ]]; then
			_command_offset $((i + 1))
			return
		fi
	done

	# One line for each option: `-o --output-file=FILE`, or ` --tree`.
	help=$(LC_ALL=C "$tool" --help 2>/dev/null)
	options=$(sed -nE 's/^  ((-.), |    )(--[a-z][^ ]*).*/\2 \3/p' <<<"$help")
	local short long option_name=$prev prefix=
	[[ $cur == --*=* ]] && option_name=${cur%%=*} prefix=${cur%%=*}=
	while IFS= read -r long; do
		short=${long%% *} long=${long#* }
		[[ $long == *=* && ($option_name == "$short" || $option_name == "${long%%=*}") ]] && option=$long
	done <<<"$options"

	if [[ -n ${option-} ]]; then
		_sysprofd_complete_argument "${option%%=*}" "${option#*=}" "${cur#"$prefix"}" "$prefix"
	elif [[ $cur == -* || $tool == *sysprofd ]]; then
		_sysprofd_add_matches "" "$cur" < <(sed -E 's/.* //; s/=.*/=/' <<<"$options")
	else
		_sysprofd_complete_specification
	fi

	[[ ${COMPREPLY[0]-} == *[=:] ]] && compopt -o nospace
	# Readline replaces only what follows the word's last separator.
	local separators=${COMP_WORDBREAKS//[^=:]/}
	if [[ -n $separators && $cur == *["$separators"]* ]]; then
		COMPREPLY=("${COMPREPLY[@]#"${cur%"${cur##*["$separators"]}"}"}")
	fi
	return 0
}

complete -F _sysprofd sysprofd sysreport sysannotate sysarchive syspush systop
