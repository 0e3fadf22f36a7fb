mod budget;
mod codecs;
mod damage;
mod eviction;
mod flights;
mod model;
mod placement;
mod support;
