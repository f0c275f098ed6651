# shellcheck shell=bash
# Commands and options come from `osbpf --help`, so they are never out of date.
_osbpf() {
	local word=${COMP_WORDS[COMP_CWORD]} verb=${COMP_WORDS[1]} choices=
	local before_sandbox='--name|--ticket|attach|clear|detach|logs|quarantine|set|status|unload|unmark'

	if [ "$COMP_CWORD" = 1 ]; then
		choices=$(osbpf --help | awk '/^  [a-z]/ { print $1 }')
	elif [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
		[ "${COMP_WORDS[COMP_CWORD - 1]}" != -- ] || choices=$(compgen -c -- "$word")
	elif [[ $word == -* ]]; then
		choices=$(osbpf "$verb" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+' | sort -u)
	elif [[ $COMP_CWORD = 2 && $verb =~ ^(inference|proposals|provider)$ ]]; then
		choices=$(osbpf "$verb" --help | sed -nE 's/.*OPTION\.\.\.\] \[?([a-z]+).*/\1/p')
	elif [[ ${COMP_WORDS[COMP_CWORD - 1]} =~ ^($before_sandbox)$ ]]; then
		choices=$(osbpf status 2>/dev/null | awk 'listed && !NF { exit } listed { print $1 } /^NAME / { listed = 1 }')
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _osbpf osbpf
