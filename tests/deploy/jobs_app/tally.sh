#!/bin/sh
echo "keys: ${AWS_SECRET_ACCESS_KEY:-none}"
echo "$PAGE_SIZE" > "$RUNBELL_REPLY"
