# Starts the agent. The arguments are the program's path; its size, time and owner; its size alone; the word that
# makes it an agent; and the line that asks for a copy.
[ "$(stat -L -c '%s %Y %u' -- "$1" 2> /dev/null)" = "$2" ] && [ -x "$1" ] && exec "$1" "$4"
for dir in "${TMPDIR:-/tmp}" /dev/shm /var/tmp "$HOME"; do
    file=$(mktemp "$dir/gpurig.XXXXXXXX" 2> /dev/null) || continue
    # The test fails on a file system that runs no programs.
    chmod 700 "$file" && [ -x "$file" ] || { rm -f "$file"; continue; }
    # With no name left, the copy goes when the agent does, however that ends.
    exec 3> "$file" 4< "$file"
    rm -f "$file"
    printf %s "$5"
    head -c "$3" >&3 || exit
    exec 3>&-
    exec /proc/self/fd/4 "$4"
done
echo 'no folder there can hold a program: set TMPDIR' >&2
