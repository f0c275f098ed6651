# shellcheck shell=bash
# Commands and options come from `osbpf --help`, so they are never out of date.
_osbpf() {
	local word=${COMP_WORDS[COMP_CWORD]} verb=${COMP_WORDS[1]} choices=

	if [ "$COMP_CWORD" = 1 ]; then
		choices=$(osbpf --help | awk '/^  [a-z]/ { print $1 }')
	elif [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
		[ "${COMP_WORDS[COMP_CWORD - 1]}" != -- ] || choices=$(compgen -c -- "$word")
	elif [[ $word == -* ]]; then
		choices=$(osbpf "$verb" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+' | sort -u)
	elif [[ ${COMP_WORDS[COMP_CWORD - 1]} =~ ^(--name|attach|detach|logs|quarantine|status|unload)$ ]]; then
		choices=$(osbpf status 2>/dev/null | awk 'listed && !NF { exit } listed { print $1 } /^NAME / { listed = 1 }')
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _osbpf osbpf
