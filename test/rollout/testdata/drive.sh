#!/bin/sh
# Drives the manual rollout named by $1 to its end, by exit codes alone.
step=0
while :; do
	"$SHARDGATE" rollout status "$1" --wait --timeout 150s >/dev/null
	case $? in
	0)
		echo completed
		exit 0
		;;
	3)
		step=$((step + 1))
		# Twice, as a pipeline that retries would.
		"$SHARDGATE" rollout promote "$1" --step "$step" >/dev/null || exit
		"$SHARDGATE" rollout promote "$1" --step "$step" >/dev/null || exit
		echo "promoted step $step"
		;;
	*) exit 1 ;;
	esac
done
