# Describes this host, from the kernel's own files, since containers often lack `ip`. The arguments are files to look for.
echo "@name $(uname -n)"
echo "@via ${SSH_CONNECTION-}"
while read -r name network gateway _ _ _ _ mask _; do
    state=unknown speed=0
    { read -r state < "/sys/class/net/$name/operstate"; read -r speed < "/sys/class/net/$name/speed"; } 2> /dev/null
    echo "@route $name $network $gateway $mask $state $speed"
done < /proc/net/route
grep -s -B1 '/32 host LOCAL' /proc/net/fib_trie | sed -n 's/.*-- /@address /p'
for gpu in /proc/driver/nvidia/gpus/*; do [ -e "$gpu" ] && echo "@gpu $gpu"; done
if [ -d /sys/class/kfd ]; then
    grep -ls '^simd_count [1-9]' /sys/class/kfd/kfd/topology/nodes/*/properties | sed 's/^/@gpu /'
fi
if [ -d /dev/infiniband ]; then grep -ls ': ACTIVE' /sys/class/infiniband/*/ports/*/state | sed 's/^/@rdma /'; fi
for file; do [ -e "$file" ] && printf '@sees %s\n' "$file"; done
